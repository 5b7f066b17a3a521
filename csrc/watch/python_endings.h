// Sees an uncaught exception or a call of sys.exit in a watched process, and changes nothing that Python then does.
//
// An audit hook would double the cost of id(), and a new sys.excepthook would be seen and could be replaced. So a few
// of Python's built-in functions keep their identity, and get another C function behind them.
#pragma once

namespace segvcatch::python_endings {

// Needs the GIL. It does nothing the second time.
void install();

}  // namespace segvcatch::python_endings
