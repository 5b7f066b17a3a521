// Runs the call frame instructions of a loaded library, for the three registers that a FrameRule covers.
#pragma once

#include "hunt/frame_rules.h"

namespace segvcatch::hunt {

// `index` is the library's .eh_frame_hdr. The rule's base is kUnknown if the tables say nothing that fits in one.
FrameRule read_frame_rule(const uint8_t* index, uint64_t instruction);

}  // namespace segvcatch::hunt
