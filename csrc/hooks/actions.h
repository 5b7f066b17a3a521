// Makes our handler the default action of the fatal signals: whoever installs SIG_DFL gets us, and whoever asks
// sees SIG_DFL. The hooked functions may be called from a signal handler and from a vfork child.
#pragma once

#include <atomic>

#include "safe/signals.h"

namespace segvcatch::actions {

// Ours. The last two are null unless the process is watched.
struct Handlers {
  signals::Handler crash;
  signals::Handler default_ending;  // for signals::kEnding
  signals::Handler before_handler;  // runs before the program's handler of SIGTERM or SIGINT
};

// Takes each of those signals that is at its default. With `hooked`, the program's handlers are also adapted so that
// their signals reach us, and the hooks act.
void take(const Handlers& handlers, bool hooked);
// Leaves each signal as the program believes it to be.
void release();
void after_fork();

// Whether the kernel would call our handler, as opposed to one of the program's.
bool is_ours(int signal);
// Whether it would call our handler, or the stand-in through which we call the program's.
bool comes_to_us(int signal);

int hooked_sigaction(int signal, const struct sigaction* action, struct sigaction* previous);
sighandler_t hooked_signal(int signal, sighandler_t handler);
sighandler_t hooked_sysv_signal(int signal, sighandler_t handler);

inline std::atomic<unsigned> calls;  // of hooked_sigaction, to tell whether the program's calls reach it
inline sighandler_t (*real_signal)(int, sighandler_t);
inline sighandler_t (*real_sysv_signal)(int, sighandler_t);

}  // namespace segvcatch::actions
