// The allocator's own form of safe/memory.h's `read_some`, so that it can share cpython/ with the capture. A stack may
// hold nonsense while a block is allocated, as it does within a greenlet's switch. So the kernel is asked once for each
// page whether it can be read, and after that a read is a plain load.
#pragma once

#include "safe/memory.h"

namespace segvcatch::hunt {

// For a page of ours, which the kernel need not be asked about.
void note_readable(uint64_t address);
// Call it before pages become inaccessible.
void forget_readable(uint64_t start, uint64_t bytes);

}  // namespace segvcatch::hunt
