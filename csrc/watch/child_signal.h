// Holds SIGCHLD back from the program's handler for a moment, on whichever thread it arrives.
#pragma once

#include <atomic>
#include <csignal>

#include "safe/sys.h"

namespace segvcatch {

class ChildSignalDeferred {
 public:
  ChildSignalDeferred() {
    if (sigaction(SIGCHLD, nullptr, &programs_) != 0) return;
    if (programs_.sa_handler == SIG_DFL || programs_.sa_handler == SIG_IGN) return;
    struct sigaction ours = programs_;
    ours.sa_handler = note;
    ours.sa_flags = (programs_.sa_flags & ~SA_SIGINFO) | SA_RESTART;
    sigaction(SIGCHLD, &ours, nullptr);
  }
  ChildSignalDeferred(const ChildSignalDeferred&) = delete;
  ChildSignalDeferred& operator=(const ChildSignalDeferred&) = delete;

  ~ChildSignalDeferred() {
    struct sigaction current = {};
    if (sigaction(SIGCHLD, nullptr, &current) == 0 && current.sa_handler == note)
      sigaction(SIGCHLD, &programs_, nullptr);
    if (has_come_.exchange(false)) kill(sys::pid(), SIGCHLD);
  }

 private:
  static void note(int /*signal*/) { has_come_ = true; }

  static inline std::atomic<bool> has_come_;
  struct sigaction programs_ = {};
};

}  // namespace segvcatch
