// Once a crash has begun, no signal may end the process or run the program's code: not a scheduler's SIGTERM, not a
// timer. Everything here may be used in a signal handler.
#pragma once

#include "safe/signals.h"

namespace segvcatch::muting {

// Takes every signal from the program. A fatal one goes to `on_fatal`, signals::kStop to `on_stop`, and any other
// is dropped.
void take_all_signals(signals::Handler on_fatal, signals::Handler on_stop);

// Another thread can fork until it is stopped. This gives such a child, which is healthy, the program's actions back.
void after_fork();

}  // namespace segvcatch::muting
