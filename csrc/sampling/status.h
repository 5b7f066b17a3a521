// What the watcher knows of its process, for every dump to hold. The watcher's thread writes it.
#pragma once

#include "context/pace.h"
#include "context/store.h"
#include "safe/processes.h"
#include "safe/settings.h"
#include "sampling/memory_history.h"

namespace segvcatch::watch {

constexpr Microseconds kRecordPeriod = 5 * kSecond;

constexpr uint32_t kOwnThreads = 2;  // the watcher and its proxy

struct Status {
  std::atomic<pid_t> process;  // 0 if there is no watcher. A forked child inherits its parent's
  std::atomic<pid_t> thread, proxy;
  std::atomic<Notice::Role> role;
  std::atomic<bool> is_idle;
  std::atomic<Microseconds> sigterm_in_stall;  // when one came to a process that had long stood still
  Rank group_rank;                             // remembered, since a failing job often destroys its process group first
  Pace frames;
  Microseconds frames_seen;    // when they were last looked at
  Microseconds progress_seen;  // the latest that the watcher has noticed, and the processor time by then
  Microseconds cpu_time_at_progress;
  int64_t earlier_oom_kills;  // -1 if unknown
  bool has_torn_stack;        // the record that was rendered last has a stack that could not be read whole
  bool has_ancestors;
  Ancestors ancestors;
  MemoryHistory memory;

  bool is_watching(pid_t pid) const { return process == pid; }
  bool is_idle_child() const { return role == Notice::Role::kChild && is_idle; }
  bool is_own_thread(pid_t pid, pid_t id) const { return is_watching(pid) && (id == thread || id == proxy); }
};

inline Status status = {};

// The calls of set_context, context and breadcrumb, or in a process that makes none the changes of its frames.
inline bool has_calls() { return context::pace().steps() != 0; }
inline const Pace& progress() { return has_calls() ? context::pace() : status.frames; }

}  // namespace segvcatch::watch
