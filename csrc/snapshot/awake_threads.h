// A loop that sleeps between its tries shows what it waits for only while it sleeps. Caught awake, it would pass for
// one that computes. Like the capture, nothing here allocates, locks or throws.
#pragma once

#include "capture/capture.h"

namespace segvcatch::snapshot {

// Whether the process is stalled and mostly asleep, and its threads may be let go and stopped again.
bool is_worth_stopping_again(const Capture& capture);

// Whether one of the stopped threads was running. False if one has not stopped yet, and so cannot be let go.
bool has_awake_thread(const Capture& capture);

// For after they were let go, which wakes some that slept.
void wait_until_asleep(const Capture& capture, Deadline deadline);

// Calls `stop` until it has found every thread asleep, if that is worth it.
template <typename Stop>
void stop_while_asleep(const Capture& capture, Stop stop) {
  constexpr int kMostStops = 6;
  const Deadline last_stop = capture.budget.end.at_most(capture.budget.capture / 10);
  const bool may_repeat = is_worth_stopping_again(capture);
  for (int stops = 1;; ++stops) {
    stop();
    if (!may_repeat || stops == kMostStops || last_stop.passed() || !has_awake_thread(capture)) return;
    capture.workspace.threads.resume();
    wait_until_asleep(capture, last_stop);
  }
}

}  // namespace segvcatch::snapshot
