// Tells whether another process is working, idle or stuck, as the sensor would from within.
#pragma once

#include "capture/capture.h"

namespace segvcatch::outside {

// Looks for `span`, and leaves the answer in `watch::status`.
void watch_for_progress(Capture& capture, Microseconds span);

}  // namespace segvcatch::outside
