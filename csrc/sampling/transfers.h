// Input and output that move, which is progress although a native call's frames stand still.
#pragma once

#include "sampling/system_wait.h"

namespace segvcatch::watch {

// Of a thread's `io` file in /proc, or the process's.
struct IoCounts {
  int64_t read, written, reads, writes;
  int64_t stored;  // to and from a disk, which shows even within one long call
};

// Both start zeroed, and compare with their previous call.

class ThreadTransfers {
 public:
  // More than a heartbeat's few bytes, or polling a small file.
  bool have_moved(pid_t thread, const SystemWait& wait);

 private:
  IoCounts counts_;
  Microseconds time_;
  uint64_t connections_, connection_bytes_;
  Microseconds connections_time_;
};

// Native threads download and write checkpoints too. Nothing tells which of them do the job, so this asks for more.
class ProcessWrites {
 public:
  bool have_moved();

 private:
  int64_t written_;
  Microseconds time_, cpu_time_;
  bool were_fast_;
};

}  // namespace segvcatch::watch
