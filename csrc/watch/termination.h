// The policy of a signal that ends a watched process, or asks it to end: the stacks first, and then whatever would
// have happened.
#pragma once

#include <signal.h>

namespace segvcatch::termination {

// Stands in for the default action.
void on_default(int signal, siginfo_t* info, void* context);
// Runs before the program's own handler.
void before_handler(int signal, siginfo_t* info, void* context);

// Holds a thread that is about to exit while another is dying of such a signal, since its status would hide that.
void wait_if_dying();

}  // namespace segvcatch::termination
