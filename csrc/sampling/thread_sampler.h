// Looks at one thread after another, and holds what they share.
#pragma once

#include "sampling/event_loop.h"
#include "sampling/state_history.h"
#include "sampling/transfers.h"

namespace segvcatch::watch {

struct SampledThread {
  pid_t id;
  uint64_t pthread;
  uint64_t states[2];  // one for each interpreter that it has entered

  Microseconds cpu_time, time;  // when it was last measured
  Microseconds used, elapsed;   // between the last two measurements
  Trail trail;
  ThreadTransfers transfers;

  // Reads its processor time, which is 0 if it has ended.
  void measure(Microseconds now);
};

class ThreadSampler {
 public:
  void clear();

  // Reads its stack into `frames`. Returns false if that was torn.
  bool walk(const SampledThread& thread);
  // Whether it has come to a new state, or has moved data. It walks, and fills in `tasks` and `wait`.
  bool has_moved(SampledThread& thread, bool is_main);
  // For the thread that was walked last.
  bool is_serving(const SystemWait& system_wait) const;
  uint32_t returns() const { return history_.returns(); }

  RunningStack frames;
  TaskSummary tasks;
  SystemWait wait;
  SharedVariables shared;

 private:
  State look(const SampledThread& thread, bool is_main);

  StateHistory history_;
  uint64_t walked_state_;
};

}  // namespace segvcatch::watch
