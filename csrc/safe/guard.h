// Runs a step of the capture so that a fault in it costs only that step.
#pragma once

#include <signal.h>

namespace segvcatch::guard {

// Forgets any step that was under way, and lets faults of the calling thread be intercepted from now on.
void adopt_this_thread();

// Returns false if the step faulted. Its destructors have then not run.
bool run(void (*step)(void*), void* argument);

template <typename Step>
bool run(Step step) {
  return run([](void* argument) { (*static_cast<Step*>(argument))(); }, &step);
}

// For a signal handler: abandons the calling thread's innermost step. Returns only if there is none.
void abandon_step();

}  // namespace segvcatch::guard
