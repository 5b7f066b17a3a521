// What a process printed just before it stopped itself, which is often the only record of the reason. Nothing is
// recorded while it runs: this reads what is left afterwards, and takes nothing from a pipe or a terminal.
#pragma once

#include "capture/event.h"
#include "capture/fault.h"
#include "capture/threads/stack.h"

namespace segvcatch::last_output {

constexpr size_t kMaxBytes = 4096;
constexpr Microseconds kUnknownAge = -1;

struct Output {
  View text;         // not yet masked; empty if none was found
  View source;       // "stderr", "stderr_buffer", "stack" or "stdout_buffer"
  Microseconds age;  // known only if the text is the end of a file
};

// Finds nothing unless the process aborted or ran a trap. Call it before a report is printed.
void load(const Event& crash, const Fault& fault, const Stack& stack);
const Output& get();

}  // namespace segvcatch::last_output
