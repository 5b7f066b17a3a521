// Records the calling thread's merged native and Python stack. It needs no GIL.
#pragma once

#include "hunt/api.h"

namespace segvcatch::hunt::stacks {

bool start(const Python& python);

// Returns the innermost frame, or 0 if there is no room. The allocator's own frames are left out.
// Python's objects are so many that only their innermost frames are read.
EntryId record(bool is_for_python);
// Changes with the instructions that the thread's innermost Python frames are at.
uint64_t python_position();

void forget_code(const void* code);
void stop_reading_other_threads();
void after_fork();

}  // namespace segvcatch::hunt::stacks
