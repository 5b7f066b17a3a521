// Writes the registers of a native frame.
#pragma once

#include "capture/threads/stack.h"
#include "dump/json.h"

namespace segvcatch::sections {

// The innermost frame has all the general ones. `for_arguments` adds its floating-point arguments, and what is known
// of the next few frames' registers.
void write_registers(Json& json, const Stack& stack, size_t frame_index, bool for_arguments);

}  // namespace segvcatch::sections
