// The policy of an uncaught exception in a watched process: a dump, and then whatever would have happened.
//
// It is seen through an audit hook. Unlike sys.excepthook, nothing can replace that, and it adds no frame to a
// traceback.
#pragma once

namespace segvcatch::python_hooks {

// Needs the GIL. A hook cannot be removed, so this does nothing the second time.
void install();

}  // namespace segvcatch::python_hooks
