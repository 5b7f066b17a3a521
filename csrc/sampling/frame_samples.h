// Looks at the Python frames of running threads, with no GIL. It needs the safe reader.
#pragma once

#include "cpython/interpreter.h"
#include "sampling/running_stack.h"

namespace segvcatch::watch {

// A line of Python, in words that outlive its frame.
struct Place {
  char function[96];
  char file[256];
  int64_t line;
  bool is_importing;  // the line has started an import that is still under way

  bool is_known() const { return file[0] != '\0'; }
};

class FrameSampler {
 public:
  void clear();

  // Whether a thread has come to a state of its frames and variables that it was not in lately. A loop that polls
  // comes back to the same few states.
  bool has_moved(pid_t pid);
  // As of that call: the main thread waits, as on a queue, and none of the job's own code is under way.
  bool is_idle() const { return is_idle_; }
  // It waits for work from outside that it offers to take: a server, a kernel, a prompt. Such a process is also idle.
  bool is_serving() const { return is_serving_; }
  // The main thread waits with no time-out for a lock that the job's own code takes, and so not for another rank.
  bool waits_for_own_lock() const { return waits_for_own_lock_; }

  // The innermost line of the job's own code, or failing that of any, on the thread that holds the GIL or else the
  // main one.
  Place find_place(pid_t pid);

 private:
  static constexpr size_t kRecentStates = 16;

  struct Seen {
    pid_t thread;
    Microseconds cpu_time;
    uint64_t states[kRecentStates];
    size_t count;
  };

  void walk(pid_t thread);
  size_t count_waiting_frames() const;
  uint64_t hash_frames() const;
  bool has_thread_moved(const cpython::ThreadState& state, bool is_main);

  RunningStack frames_;
  Seen seen_[61];  // by the thread's id
  Microseconds last_sample_;
  bool is_idle_;
  bool is_serving_;
  bool waits_for_own_lock_;
};

}  // namespace segvcatch::watch
