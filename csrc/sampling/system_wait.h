// What a thread of the target waits for in the kernel.
#pragma once

#include <sys/types.h>

#include "safe/files.h"

namespace segvcatch::watch {

// The thread's `file` under /proc; empty where that is another namespace's.
struct ThreadProcFile : TextBuffer<96> {
  ThreadProcFile(pid_t thread, View file);
};

// 0 where the kernel does not tell it.
Microseconds cpu_time_of(pid_t thread);

struct SystemWait {
  enum class Kind : uint8_t {
    kUnknown,  // the kernel does not tell: after the process has dropped root, or under gVisor
    kOther,    // or none: the thread runs
    kSleep,    // for a time, or for a signal
    kLock,     // a futex, with no time-out
    kDescriptors,
  };

  Kind kind;
  bool is_serving;  // it waits on a listening socket, a terminal or stdin
  // What has passed through the TCP connections that it waits on, and a hash of which those are.
  uint64_t bytes;
  uint64_t connections;
};

// It needs the safe reader.
SystemWait find_system_wait(pid_t thread);

// Whether the process has one at all, for when a wait is unknown.
bool has_listening_socket();

}  // namespace segvcatch::watch
