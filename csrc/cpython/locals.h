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
Object local_named(const Frame& frame, View name);
Object argument_at(const Frame& frame, int64_t index);
inline Object first_argument(const Frame& frame) { return argument_at(frame, 0); }

inline bool runs_function(const Frame& frame, View name) {
  return frame.code != 0 && str_equals(memory::get(frame.code + layout.code.name), name);
}
inline bool file_ends_with(const Frame& frame, View ending) {
  Path file;
  return add_str(memory::get(frame.code + layout.code.file), file) && ends_with(file.view(), ending);
}
// Whether the frame runs that method for an instance of that class.
inline bool runs_method(const Frame& frame, View type, View name) {
  return runs_function(frame, name) && base_named(type_of(first_argument(frame)), type) != 0;
}

// Of a function's frame. The value is 0 if it is not set, and a cell's is its content.
Local local_in_slot(const Frame& frame, int64_t slot);
int64_t count_slots(const Frame& frame);
int64_t first_cell_slot(const Frame& frame);  // up to 3.10

}  // namespace segvcatch::cpython
