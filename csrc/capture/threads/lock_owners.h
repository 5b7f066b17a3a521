// Who holds the lock behind a futex. It is for the crash path.
#pragma once

#include "capture/capture.h"
#include "capture/threads/system_calls.h"

namespace segvcatch {

// The thread that holds the lock or is being joined; 0 if the lock does not say. A pthread mutex may name a thread that
// has ended, that was lost in a fork, or that is another process's.
pid_t find_futex_owner(const Capture& capture, const Stack& waiter, const SystemCall& call);

}  // namespace segvcatch
