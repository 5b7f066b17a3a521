// What the sensor knows of its process, for every dump to hold. The sensor's thread writes it.
#pragma once

#include "context/pace.h"
#include "context/store.h"
#include "safe/processes.h"
#include "safe/settings.h"
#include "sampling/memory_history.h"
#include "sampling/rank_samples.h"

namespace segvcatch::watch {

constexpr uint32_t kOwnThreads = 2;  // the sensor and its proxy

// The recorder says which, since it knows the other processes.
enum class Role : uint8_t { kUnknown, kRoot, kRank, kChild };
constexpr View kRoleNames[] = {"", "root", "rank", "child"};

// The calls of set_context, context and breadcrumb.
inline bool has_calls() { return context::pace().steps() != 0; }

// For how long a process has made no progress. Time in which it could not run does not count.
class StallClock {
 public:
  void restart(Microseconds now) {
    frames.restart(now);
    suspended_ = suspended_after_ = 0;
    due_ = now;
  }

  Microseconds last_progress() const { return std::max(has_calls() ? context::pace().last() : 0, frames.last()); }

  Microseconds stalled_at(Microseconds now) const {
    return std::max<Microseconds>(now - last_progress() - suspended_at(now), 0);
  }

  // The sensor will run again within `pause`. If it is much later than that, the process was suspended.
  void expect_sensor(Microseconds now, Microseconds pause) {
    suspended_ = suspended_at(now);
    suspended_after_ = last_progress();
    due_ = now + pause;
  }

  Pace frames;  // the changes that the sampler has seen

 private:
  Microseconds suspended_at(Microseconds now) const {
    constexpr Microseconds kUsualDelay = 300 * kMillisecond;
    const Microseconds last = last_progress();
    return (last == suspended_after_ ? suspended_ : 0) + (now - due_ > kUsualDelay ? now - std::max(due_, last) : 0);
  }

  Microseconds suspended_, suspended_after_, due_;
};

struct Status {
  std::atomic<pid_t> process;  // 0 if there is no sensor. A forked child inherits its parent's
  std::atomic<pid_t> thread, proxy;
  std::atomic<bool> has_recorder;  // one has answered, and has not gone since
  std::atomic<Role> role;
  std::atomic<bool> is_idle, is_serving;
  std::atomic<Microseconds> signal_in_stall;  // when one came to a process that had long stood still
  Rank group_rank;                            // remembered, since a failing job often destroys its process group first
  Rank inherited_rank;  // of a forked child, which has its parent's group without being a rank itself
  StallClock stall;
  Microseconds progress_seen;  // the latest that the sensor has noticed, and the processor time by then
  Microseconds cpu_time_at_progress;
  int64_t earlier_oom_kills;  // -1 if unknown
  bool has_torn_stack;        // the state that was rendered last has a stack that could not be read whole
  bool has_measured;          // the count of kills and the memory. Until then a forked child has its parent's
  bool is_looping;            // from outside: a thread was seen to come back to an earlier state
  bool has_ancestors;
  Ancestors ancestors;
  MemoryHistory memory;
  RankSamples samples;

  bool is_watching(pid_t pid) const { return process == pid; }
  bool is_own_thread(pid_t pid, pid_t id) const { return is_watching(pid) && (id == thread || id == proxy); }
  Rank rank() const { return settings::current().rank.is_known() ? settings::current().rank : group_rank; }
  Microseconds stalled() const { return stall.stalled_at(clock::now()); }
};

inline Status status = {};

}  // namespace segvcatch::watch
