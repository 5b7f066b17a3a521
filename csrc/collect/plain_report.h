// The report that needs no interpreter: the signal, the crashing stack with native frames as module+offset, and
// the dump's path.
#pragma once

#include "collect/capture.h"

namespace segvcatch::plain_report {

void print(const capture::Result& result, Deadline deadline);

}  // namespace segvcatch::plain_report
