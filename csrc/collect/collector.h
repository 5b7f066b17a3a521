// Gets the dump written and the report printed: by a collector process that shares our memory or, if that cannot
// start, dies or hangs, by the crashing thread itself.
#pragma once

#include "collect/crash.h"
#include "safe/signals.h"

namespace segvcatch::collector {

// For the handler and for the collector each. The deepest call holds a libunwind cursor and a few paths.
constexpr size_t kStackBytes = 512 << 10;

// Called by the elected thread. The other threads are stopped when it returns. If that thread has to do the work
// itself and runs out of time, `on_timeout` is called as a signal handler.
void handle_crash(signals::Handler on_timeout);

// For a handler that the capture's own code set off. Skips a system call that seccomp trapped and returns true, or
// abandons the step that faulted, or returns false if no step was under way.
bool survive_own_fault(int signal, siginfo_t* info, void* context);

}  // namespace segvcatch::collector
