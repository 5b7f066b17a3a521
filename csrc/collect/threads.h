// Finds the process's threads, stops them and reads their registers.
#pragma once

#include <sys/types.h>

#include "safe/clock.h"
#include "unwind/arch.h"

namespace segvcatch::threads {

enum class Hold : uint8_t { kNone, kAskedByTrace, kAskedBySignal, kTraced, kParked, kExited };

struct Thread {
  pid_t id;
  Hold hold;
  uint64_t context;  // of a parked thread
};

// Sorted by id, and without the crashing thread. The kernel's default limit on mappings allows half as many.
using Threads = List<Thread, 1 << 16>;

// By ptrace if `may_trace` and the kernel allows it, and else by a signal. They stay stopped.
void stop_all(bool may_trace, Deadline deadline);
bool any_traced();
const Threads& others();

// Returns how they were obtained: "ptrace", "signal", "proc" or "none".
View read_registers(const Thread& thread, Registers& registers);
void add_kernel_name(pid_t thread, Text& name);

// For a signal handler: offers the calling thread's registers and sleeps until the deadline.
void park(uint64_t context, Deadline deadline);

}  // namespace segvcatch::threads
