// The policy of a crash: get the dump written and a report printed, by a collector or, if none will do, by the
// crashing thread itself. The other threads never run again.
#pragma once

#include "capture/collector.h"
#include "capture/threads/parking.h"

namespace segvcatch::crash {

inline Parking parking;

// For the elected thread, on a stack of Collector::kStackBytes, once crash/muting.h has the signals. `event` has its
// kind, context and delivery. If that thread has to do the work itself and runs out of time, the process dies here.
void capture_and_report(Event& event);

}  // namespace segvcatch::crash
