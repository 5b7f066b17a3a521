// Generated code that its compiler has announced through gdb's JIT interface, as numba does: a list of object
// files in memory, each with its sections' addresses filled in. It may be used in a signal handler.
#pragma once

#include "safe/clock.h"
#include "safe/elf_image.h"

namespace segvcatch::jit {

// The lists are looked for when they are first needed, and only until the deadline.
void reset(Deadline deadline);

bool add_name(uint64_t instruction, Text& name);
Span eh_frame_for(uint64_t instruction);  // empty if there is none

}  // namespace segvcatch::jit
