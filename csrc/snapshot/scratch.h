// The memory in which a living process is captured. Only the holder of the turn may use it.
#pragma once

#include "capture/capture.h"

namespace segvcatch {

struct Scratch {
  // The whole dump waits in memory until the threads run again. This is address space; only what is written costs
  // memory.
  static constexpr size_t kBufferBytes = 32 << 20;

  Settings settings;  // a copy, since the program may go on to change them
  Workspace workspace;
  alignas(16) char stack[Collector::kStackBytes];
  char buffer[kBufferBytes];

  // Null if there is no address space.
  static Scratch* get();
  // Gives its pages back. A watched process keeps the addresses, since it may have none left when it fails.
  static void release();
};

}  // namespace segvcatch
