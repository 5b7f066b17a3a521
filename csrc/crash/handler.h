// The handler of fatal signals. It elects one crashing thread, has the crash recorded, and lets the process die as it
// would have.
#pragma once

#include <signal.h>

namespace segvcatch::handler {

// Needs under 1 KB of the stack that it is called on.
void on_signal(int signal, siginfo_t* info, void* context);

}  // namespace segvcatch::handler
