// Work with a time budget, as in `while time.time() < end: model(batch)`. Its only changing state is the clock.
#pragma once

#include "sampling/running_stack.h"

namespace segvcatch::watch {

// Whether the innermost `while` loop of the stack is the job's own, and has no condition but the time. A wait with a
// time-out also tests what it waits for.
bool is_in_timed_loop(const RunningStack& frames);

// Watches for a few milliseconds whether a frame moves on. A loop of short native calls is nearly always inside one.
bool is_seen_to_move(const cpython::Frame& frame);

}  // namespace segvcatch::watch
