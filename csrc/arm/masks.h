// Many libraries block every signal in their threads. A fault there would kill the process with no handler run, so
// a request to block everything leaves the four signals of faults open. The thread is told that they are blocked,
// and one that is sent to it stays pending as it would have. All of this may be used in a signal handler.
#pragma once

#include <signal.h>

namespace segvcatch::masks {

using Setter = int(int how, const sigset_t* set, sigset_t* previous);

int hooked_pthread_sigmask(int how, const sigset_t* set, sigset_t* previous);
int hooked_sigprocmask(int how, const sigset_t* set, sigset_t* previous);
inline Setter* real_pthread_sigmask;
inline Setter* real_sigprocmask;

// For our handler. If the signal was sent to a thread that believes it blocked, this blocks it in earnest, sends it
// again and returns true.
bool put_off(int signal, const siginfo_t* info, ucontext_t* context);

}  // namespace segvcatch::masks
