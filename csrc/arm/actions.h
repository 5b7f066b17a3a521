// Makes our handler the default action of the fatal signals: whoever installs SIG_DFL gets us, and whoever asks
// sees SIG_DFL. The hooked functions may be called from a signal handler and from a vfork child.
#pragma once

#include <signal.h>

namespace segvcatch::actions {

// Takes each fatal signal that is at its default. With `hooked`, other handlers are also adapted so that their
// crashes reach us, and the hooks act.
void take(bool hooked);
// Leaves each signal as the program believes it to be.
void release();
void after_fork();

// Whether the kernel would call our handler, as opposed to one of the program's.
bool is_ours(int signal);

int hooked_sigaction(int signal, const struct sigaction* action, struct sigaction* previous);
sighandler_t hooked_signal(int signal, sighandler_t handler);
sighandler_t hooked_sysv_signal(int signal, sighandler_t handler);

inline sighandler_t (*real_signal)(int, sighandler_t);
inline sighandler_t (*real_sysv_signal)(int, sighandler_t);

}  // namespace segvcatch::actions
