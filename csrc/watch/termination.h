// The policy of SIGTERM in a watched process: a dump first, and then whatever would have happened.
#pragma once

#include <signal.h>

namespace segvcatch::termination {

// Stands in for the default action.
void on_default(int signal, siginfo_t* info, void* context);
// Runs before the program's own handler.
void before_handler(int signal, siginfo_t* info, void* context);

// Holds a thread that is about to exit while another is dying of SIGTERM, since its status would hide that.
void wait_if_dying();

}  // namespace segvcatch::termination
