// Many libraries block every signal in their threads and handlers. A fault there would kill the process with no
// handler run, so the signals of faults are then left open in secret. The thread is told that they are blocked, and
// one that is sent to it stays pending as it would have. All of this may be used in a signal handler.
#pragma once

#include <signal.h>

#include "safe/sys.h"

namespace segvcatch::masks {

// What one thread believes. A return from a handler or a siglongjmp changes the mask unseen, so this counts only
// while the kernel's mask is still `real`.
struct Belief {
  sys::SignalSet secretly_open;
  sys::SignalSet real;
};

// A full set, from which a library may have taken a few, such as a profiler's. One that names the faults on purpose
// is far smaller.
bool is_nearly_full(const sigset_t& set);

using Setter = int(int how, const sigset_t* set, sigset_t* previous);

int hooked_pthread_sigmask(int how, const sigset_t* set, sigset_t* previous);
int hooked_sigprocmask(int how, const sigset_t* set, sigset_t* previous);
inline Setter* real_pthread_sigmask;
inline Setter* real_sigprocmask;

// For a thread that got a nearly full mask by another way: from its creator, its attributes or a handler's sa_mask.
// Opens the faults, but for `except`, and returns them.
sys::SignalSet open_faults(Belief& belief, sys::SignalSet except = 0);

// Really blocks those of `signals` that the calling thread believes blocked.
void close_faults(sys::SignalSet signals);

// Whether the interrupted code had blocked `signal`, as far as it knows.
bool was_believed_blocked(int signal, const ucontext_t* context);

// Whether the caller is a thread of the sensor's, which must take none of the program's signals.
inline bool (*is_own_thread)();

// Opens the fault signals in such a thread, so that it can survive a fault in the capture's code.
class FaultsOpen {
 public:
  FaultsOpen();
  FaultsOpen(const FaultsOpen&) = delete;
  FaultsOpen& operator=(const FaultsOpen&) = delete;
  ~FaultsOpen() { sys::change_mask(SIG_SETMASK, mask_); }

 private:
  sys::SignalSet mask_;
};

// If the signal was sent to a thread that believes it blocked, or came to one of our own, this really blocks it,
// sends it again and returns true.
bool defer(int signal, const siginfo_t* info, ucontext_t* context);

}  // namespace segvcatch::masks
