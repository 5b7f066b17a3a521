// Decides which blocks get a guard when memory or mappings run short. A live block cannot be moved, so its page cannot
// be won back. Instead, no place in the program may keep more than a share of what is left: one that piles up blocks
// is cut off, and the others go on being guarded.
#pragma once

#include "hunt/state.h"

namespace segvcatch::hunt::budget {

void start();

using Site = uint16_t;
Site site_of(const void* caller, uint64_t size);

// Charges for a block and returns kGuarded, or returns why not.
Count charge(Site site, uint8_t zone);
void refund(Site site, uint8_t zone);

uint64_t unused_bytes();

}  // namespace segvcatch::hunt::budget
