// A stack overflow has the same few frames a hundred thousand times, and libunwind reads a function's table anew
// for each. This learns what libunwind does at an address, and does the same by plain reads once two more frames
// have borne it out. It may be used in a signal handler.
#pragma once

#include "unwind/tables.h"

namespace segvcatch::shortcuts {

void forget();

// As tables::step.
tables::Outcome step(Registers& registers, uint64_t instruction);

}  // namespace segvcatch::shortcuts
