// Tells whether the process is idle, working or stuck, from its running threads and with no GIL. It needs the safe
// reader.
#pragma once

#include "cpython/interpreter.h"
#include "sampling/side_threads.h"

namespace segvcatch::watch {

// A line of Python, in words that outlive its frame.
struct Place {
  char function[96];
  char file[256];
  int64_t line;
  bool is_importing;  // the line has started an import that is still under way

  bool is_known() const { return file[0] != '\0'; }
  void describe(const cpython::Frame& frame);
};

class FrameSampler {
 public:
  void clear();

  // When a thread that does the job came to a new state of its frames and variables, or moved data; 0 if none has.
  // Where looking is costly, as with a thousand threads, some calls only repeat the last answer.
  Microseconds find_move(pid_t pid, Microseconds now);
  // The next call looks, whatever that costs.
  void hurry() { main_looks_.due = surveys_.due = 0; }
  uint32_t returns() const { return sampler_.returns(); }
  const SharedVariables& shared() const { return sampler_.shared; }
  // There has been progress since the last look, so the next is only what later ones are compared with.
  void start_again();
  // A snapshot wakes every thread, and one that has never been seen to run then shows a state that is no news.
  void look_after_snapshot(pid_t pid);
  // As of that call: the main thread waits, as on a queue, and none of the job's own code is under way.
  bool is_idle() const { return is_idle_ || is_serving(); }
  // It waits for work from outside that it offers to take: a server, a kernel, a prompt. Such a process is also idle.
  bool is_serving() const { return main_serves_ || side_serves_; }
  // The main thread waits with no time-out for a lock that the job's own code takes, and so not for another rank.
  bool waits_for_own_lock() const { return waits_for_own_lock_; }

  // The innermost line of the job's own code, or failing that of any, on the thread that holds the GIL or else the
  // main one.
  Place find_place(pid_t pid);

 private:
  // Puts off the next look by what the last one cost, and repeats its answer until then.
  struct Schedule {
    Microseconds due;
    bool moved, is_baseline;

    template <typename Look>
    bool run(Look look);
  };

  bool has_main_moved();
  bool have_others_moved(bool main_moved);

  ThreadSampler sampler_;
  SampledThread main_;
  SideThreads side_threads_;
  ProcessWrites writes_;
  Schedule main_looks_, surveys_;
  Microseconds main_cpu_time_, main_ran_at_;
  bool is_idle_, main_serves_, side_serves_, waits_for_own_lock_;
  bool has_main_run_;  // since the last survey of the others
};

}  // namespace segvcatch::watch
