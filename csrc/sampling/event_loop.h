// What the suspended tasks of a thread's event loop are doing.
#pragma once

#include "sampling/shared_variables.h"

namespace segvcatch::watch {

struct TaskSummary {
  uint64_t hash;      // of those that do the job
  bool has_own_code;  // some are in the job's own
  bool is_serving;    // one is in a known place of a server
};

// The loop's object, or 0 if no frame shows it.
cpython::Object find_event_loop(const RunningStack& frames);

// Adds what the heartbeats among them change to `shared`.
TaskSummary read_tasks(uint64_t thread_state, const RunningStack& frames, SharedVariables& shared, bool is_main);

}  // namespace segvcatch::watch
