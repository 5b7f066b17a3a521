// What the kernel tells of the threads of an event's process, without stopping them.
#pragma once

#include "capture/event.h"
#include "safe/arch.h"
#include "safe/files.h"

namespace segvcatch::tasks {

// "/proc/PID/task/TID/" and `file`; empty where /proc would describe some other thread.
struct ThreadFile : files::ProcPath {
  ThreadFile(const Event& event, pid_t thread, View file) : ProcPath(event.pid, "task/") {
    number(thread).add('/').add(file);
    if (!event.has_own_proc()) clear();
  }
};

struct Status {
  char state;              // as ps shows it: 'R' is running and 'Z' has exited. 0 if unknown
  sys::SignalSet blocked;  // all if unknown, as under gVisor
  uint32_t sleeps;         // how often it has given up the processor
};

Status status_of(const Event& event, pid_t thread);
void add_name(const Event& event, pid_t thread, Text& name);
// Any stop ends a blocked write with what it has written so far, and many callers then drop the rest.
bool is_blocked_writing(const Event& event, pid_t thread);
// Gives the PC and the stack pointer of a thread that sleeps in the kernel.
bool read_registers(const Event& event, pid_t thread, Registers& registers);

inline bool is_gone(const Event& event, pid_t thread) { return sys::call(SYS_tgkill, event.pid, thread, 0) == -ESRCH; }

// For when /proc does not list the threads: calls `visit` with each id that proves to be one. Ids are handed out in
// order, so unless they have wrapped round, ours lie between the process's and the collector's.
template <typename Visit>
void probe_ids(const Event& event, Deadline deadline, Visit visit) {
  constexpr pid_t kBlindProbes = 1 << 15;  // the whole range, under the kernel's default pid_max
  const auto probe = [&](pid_t from, pid_t to) {
    for (pid_t id = from; id <= to && (id % 1024 != 0 || !deadline.passed()); ++id) {
      if (sys::call(SYS_tgkill, event.pid, id, 0) == 0) visit(id);
    }
  };
  const pid_t newest = sys::tid();
  if (newest != event.caller && newest > event.pid) return probe(event.pid, newest);
  probe(event.pid, event.pid + kBlindProbes);
  if (newest > event.pid) probe(std::max(newest - kBlindProbes, event.pid + kBlindProbes + 1), newest + kBlindProbes);
  probe(1, std::min(event.pid - 1, kBlindProbes));
}

}  // namespace segvcatch::tasks
