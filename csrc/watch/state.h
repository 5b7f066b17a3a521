// What the sensor tells the recorder of its process, in case SIGKILL leaves no time for a dump. Nothing is stopped for
// it. Each function needs the turn and the safe reader, and its text lasts until the next call.
#pragma once

#include "capture/event.h"
#include "safe/processes.h"

namespace segvcatch::state {

// Reads the environment, ahead of the others. Returns false if there is no memory to work in.
bool prepare(watch::RankVariables& variables);

// Each is a JSON object, or empty if it could not be made.
View identity();
View current(Event& event);
View memory_history();

}  // namespace segvcatch::state
