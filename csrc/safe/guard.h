// Runs a step of the capture so that a fault in it costs only that step. One thread is guarded at a time.
#pragma once

#include <signal.h>

namespace segvcatch::guard {

// Forgets any step that was under way, and guards the calling thread from now on.
void adopt_this_thread();
// Does nothing if another thread has been adopted since.
void leave_this_thread();

// Returns false if the step faulted. Its destructors have then not run.
bool run(void (*step)(void*), void* argument);

template <typename Step>
bool run(Step step) {
  return run([](void* argument) { (*static_cast<Step*>(argument))(); }, &step);
}

// For a signal handler. If seccomp trapped a system call, this makes it fail with ENOSYS and returns true.
bool fail_trapped_call(const siginfo_t& info, ucontext_t& context);

// For a signal handler, which must return if this gives true. If the guarded thread's own code raised the signal, it
// fails the trapped call or abandons the innermost step.
bool intercept(const siginfo_t* info, void* context);

}  // namespace segvcatch::guard
