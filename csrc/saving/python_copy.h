// Makes Python run again in the copy of a crashed process.
#pragma once

namespace segvcatch::python_copy {

// Sets saving::call_python. It needs the GIL, and does nothing outside the main interpreter.
void install();

}  // namespace segvcatch::python_copy
