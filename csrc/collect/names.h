// Names that no file will give later: of generated code, of the vDSO, and of libraries that are gone from the disk.
#pragma once

#include "safe/clock.h"

namespace segvcatch::names {

struct Name {
  View symbol;  // empty if there is none; valid until the next call
  View source;  // "memory", "jit" or "perf_map"
};

void reset();
Name find(uint64_t instruction, Deadline deadline);

}  // namespace segvcatch::names
