// Turns a position in bytecode into a line number.
#pragma once

#include "cpython/layout.h"
#include "safe/elf_image.h"

namespace segvcatch::cpython {

// The line of the instruction `offset` bytes into the code, or 0 if it has none or the table cannot be read.
int64_t line_at(LineTableFormat format, Span table, int first_line, int64_t offset);

}  // namespace segvcatch::cpython
