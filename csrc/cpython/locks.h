// Who holds what a Python thread waits for. CPython's plain locks, conditions and semaphores record no owner.
#pragma once

#include <sys/types.h>

#include "cpython/frames.h"

namespace segvcatch::cpython {

// The thread that holds the GIL, if `futex` is the GIL's; otherwise 0.
pid_t find_gil_holder(uint64_t futex);

// For a thread that waits on the semaphore at `futex`: the thread that it joins, or that holds its RLock or import
// lock; otherwise 0.
pid_t find_lock_owner(const Frame& innermost, uint64_t futex, uint64_t stack_pointer);

}  // namespace segvcatch::cpython
