// The crash in hand. Like all of collect/, this is for the crash path: nothing here allocates, locks or throws.
#pragma once

#include <sys/types.h>

#include "safe/clock.h"

namespace segvcatch {

struct Limit {
  View name;
  bool known;
  uint64_t soft;
  uint64_t hard;
};

struct Crash {
  // From the handler.
  pid_t pid;
  pid_t thread;
  int signal;
  // The addresses of the handler's arguments, which may be nonsense if another handler called it.
  uint64_t info;
  uint64_t context;
  uint64_t pthread;
  uint64_t thread_pointer;
  uint64_t handler_return;
  uint64_t handler_stack;

  // From the crashing thread, before the collector starts.
  bool called_by_kernel;  // `info` and `context` are sound
  bool is_emulated;       // by qemu-user, which knows clone only as a thread or a fork
  pid_t parent_pid;
  pid_t pid_in_proc;  // differs from `pid` where /proc is another namespace's; 0 if there is no /proc
  Microseconds time;
  Microseconds began;
  Limit limits[8];  // read before the capture lifts any

  void note_circumstances();
};

inline Crash crash{};

// "/proc/PID/…" of the crashed process, which /proc/self is not in the collector.
inline Text& add_proc_path(Text& path) { return path.add("/proc/").number(crash.pid_in_proc).add('/'); }

// How the time from the fault to death is shared out.
struct Budget {
  Microseconds capture;
  Microseconds report;
  Deadline end;
};

}  // namespace segvcatch
