// The errors that NVIDIA's driver has lately written to the kernel's log. For the crash path.
#pragma once

#include "dump/json.h"

namespace segvcatch::gpu_log {

// Writes nothing where the log may not be read, or holds no such error. It takes nothing from the log's other readers.
void write(Json& json);

}  // namespace segvcatch::gpu_log
