// Dying of the original signal, with its original details. `info` is the address of its siginfo_t.
// It may be used in a signal handler.
#pragma once

#include <ucontext.h>

#include <cstdint>

namespace segvcatch::death {

// Leaves the signal pending, so that it strikes when the handler returns and the core file shows the fault, not
// the handler. With no `context` to return to, this is `now`.
void on_return(int signal, uint64_t info, ucontext_t* context);

// For a process under qemu-user or Valgrind. They take a queued fault for one of their own, and stop with an assertion.
void expect_emulator();

[[noreturn]] void now(int signal, uint64_t info);

}  // namespace segvcatch::death
