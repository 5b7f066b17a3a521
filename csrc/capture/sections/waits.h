// What a thread is waiting for. It is for the crash path.
#pragma once

#include "capture/capture.h"

namespace segvcatch::sections {

// Writes a thread's `running` or `wait`, unless the event is a fault. `stack` is that thread's, with its registers.
void write_wait(Json& json, const Capture& capture, pid_t thread, const Stack& stack);

}  // namespace segvcatch::sections
