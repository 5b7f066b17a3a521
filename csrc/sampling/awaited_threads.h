// Which threads a waiting thread depends on. A slow worker and a heartbeat look alike, but only the worker can end the
// wait.
#pragma once

#include "sampling/running_stack.h"

namespace segvcatch::watch {

class AwaitedThreads {
 public:
  void clear();
  bool is_empty() const { return objects_.empty() && names_.empty() && !pools_ && !non_daemons_; }
  bool has_joins() const { return joins_ || non_daemons_; }

  // Adds what this thread waits for. `has_run` lately tells a loop that polls from a long sleep.
  void add_wait_of(const RunningStack& frames, bool has_run);
  // Whether the thread is one that is joined: by `join`, or at the program's end.
  bool is_joined(const RunningStack& frames) const;
  // Or it runs futures while one is awaited, or it works on the queue, event, lock or flag that is awaited.
  bool includes(const RunningStack& frames) const;

 private:
  void add(cpython::Object object);
  void add_names_of(const cpython::Frame& frame, bool has_run);
  bool has(cpython::Object object) const;
  bool is_served_by(const cpython::Frame& frame) const;

  List<cpython::Object, 64> objects_;
  List<cpython::Object, 32> names_;  // of variables that a loop polls
  bool joins_;
  bool pools_;
  bool non_daemons_;
};

// Whether the program has nothing left to do but to stay alive: its top level only sleeps, or waits for an event.
bool only_stays_alive(const RunningStack& frames);

}  // namespace segvcatch::watch
