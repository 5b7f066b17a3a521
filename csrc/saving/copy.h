// The copy of a crashed process in which Python runs again. It is not on the crash path: it may allocate, hang or
// fault, and none of that reaches the process, its files or its shared memory.
#pragma once

#include "cpython/operands.h"

namespace segvcatch::saving {

struct Request {
  int file;
  uint64_t most_bytes;
  List<uint64_t, 4> threads;  // the states of those that made the call, and then the main thread's
  cpython::Call call;         // of the first one's innermost frame
};

// Runs segvcatch.calls.saving on the calling thread, which Python has never seen. Every other thread is gone. It is set
// only where calls are to be saved.
inline void (*call_python)(const Request& request);

constexpr int kNoMemory = 2;
int copy_main(Request& request);  // its exit status

}  // namespace segvcatch::saving
