// Python's hooks after a fork, which start the watcher again. Both need the GIL.
#pragma once

namespace segvcatch::python_fork {

void in_child();

// CPython 3.13.0 to 3.13.9 and 3.14.0 count the threads for os.fork's warning only after these hooks. There the watcher
// starts once os.fork has returned.
void in_parent();

}  // namespace segvcatch::python_fork
