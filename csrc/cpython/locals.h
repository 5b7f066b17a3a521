// The arguments and local variables of a Python frame.
#pragma once

#include "cpython/frames.h"

namespace segvcatch::cpython {

struct Local {
  Object name;
  Object value;
  bool is_argument;
};

using Locals = List<Local, 48>;  // arguments come first, and a report shows fewer still

// For a module or a class body, these are its variables that hold data.
void read_locals(const Frame& frame, Locals& locals);

// Adds a number, a string, bytes or None as Python would print it, cut short. Returns false for anything else.
bool add_short_value(Object object, Text& text);

}  // namespace segvcatch::cpython
