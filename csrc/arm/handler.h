// The signal handler. It elects one crashing thread, has the crash recorded, and lets the process die as it would
// have. Everything here may be used in a signal handler.
#pragma once

#include <signal.h>

namespace segvcatch::handler {

// Needs under 1 KB of the stack that it is called on.
void on_signal(int signal, siginfo_t* info, void* context);

// Holds a thread that is about to exit while another is crashing, since its exit status would hide the crash.
void wait_if_crashing();

}  // namespace segvcatch::handler
