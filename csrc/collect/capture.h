// Captures the stopped process into a dump file. It knows nothing of the process's death.
#pragma once

#include "collect/crash.h"
#include "collect/fault.h"
#include "collect/stack.h"

namespace segvcatch::capture {

struct Options {
  bool in_handler = false;
  bool allow_vm_read = true;
  bool look_at_files = true;
  size_t first_folder = 0;
};

struct Result {
  char path[kMaxPath];  // empty unless the dump was saved
  Fault fault;
  Stack crashed;

  bool saved() const { return path[0] != '\0'; }
  void clear() {
    path[0] = '\0';
    crashed.clear();
  }
};

// Tries the dump folder, then each spare one. The fault and its stack are in `result` even if none took the dump.
void write_dump(const Options& options, memory::Method method, const Budget& budget, Result& result);

// After a collector died or hung: removes its partial file, and steers the next attempt clear of where it hung.
void learn_from_failure(bool hung, Options& options);

}  // namespace segvcatch::capture
