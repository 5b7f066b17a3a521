// Names that no file will give later: of generated code, of the vDSO, and of libraries that are gone from the disk.
#pragma once

#include <sys/types.h>

#include "safe/clock.h"

namespace segvcatch {

class Names {
 public:
  struct Name {
    View symbol;  // empty if there is none; valid until the next call
    View source;  // "memory", "jit" or "perf_map"
  };

  void clear();
  Name find(pid_t pid, uint64_t instruction, Deadline deadline);

 private:
  // Searches are linear, and many threads and recursive calls ask for the same few addresses.
  static constexpr size_t kRemembered = 61;

  struct Entry {
    const char* source;
    size_t size;
    char symbol[2048];
  };

  uint64_t instructions_[kRemembered];  // apart from the entries, so that clearing touches one page
  Entry entries_[kRemembered];
};

}  // namespace segvcatch
