// Moves the memory of a freed large block to another slot, where the next block of that size finds it. A training step
// frees and allocates the same tensors each time, and moving a page is ten times faster than faulting a new one in.
//
// Moved pages keep what the program has set on them, such as MADV_DONTFORK. So the page after a block moves with it,
// and the block is kept only if the kernel joins the two into one mapping.
#pragma once

#include "hunt/slots.h"

namespace segvcatch::hunt::spares {

struct Spare {
  Slot* slot;
  Range pages;  // accessible, and so is the page after them
};

// Tries to move the pages of this freed block away. The caller closes them and the next page either way.
void keep_pages_of(const Slot& slot, Range pages);
// One whose pages have at least this room, and not much more. Its slot is null if there is none.
Spare take(uint64_t bytes, bool has_huge_pages);

}  // namespace segvcatch::hunt::spares
