// The sensor's measurements. What it sends is in messages.cpp.
#include "watch/rounds.h"

#include "capture/threads/tasks.h"
#include "cpython/process_group.h"
#include "safe/facts.h"
#include "safe/random.h"
#include "safe/signals.h"
#include "sampling/proxy.h"
#include "sampling/status.h"
#include "watch/readers.h"

namespace segvcatch {
namespace {

using watch::status;

constexpr Microseconds kMemoryPeriod = kSecond / 4;
// A process can fill its limit within one usual period.
constexpr Microseconds kShortPeriod = 25 * kMillisecond;
constexpr Microseconds kPollPeriod = kSecond;
// The program's handler of a signal changes the frames of a hung thread, which is no progress. It covers two samples.
constexpr Microseconds kSignalHandlerTime = 5 * kSecond;

Microseconds poll_period() {
  const Microseconds limit = settings::current().hang_time;
  return limit != 0 ? std::clamp(limit / 4, kShortPeriod, kPollPeriod) : kPollPeriod;
}

// The kernel gives a signal to a thread that is stuck in a driver as readily as to any other. With no handler, it would
// have killed the process all the same.
void deliver_stuck_signal(bool& was_pending) {
  static sys::SignalSet stuck;
  sys::SignalSet pending = 0;
  sys::call(SYS_rt_sigpending, &pending, sizeof pending);
  pending &= signals::kEndingSet;
  if (!std::exchange(was_pending, pending != 0) || pending == 0) return;
  Event event = {};
  event.describe_calling_thread();
  const tasks::Status main = tasks::status_of(event, event.pid);
  stuck = pending & ~main.blocked;
  if (main.state != 'D' || stuck == 0) return;
  // The program's handler may write to its files, and ours needs the sensor.
  watch::proxy::start([](void* /*unused*/) { sys::change_mask(SIG_SETMASK, sys::change_mask(SIG_UNBLOCK, stuck)); });
}

}  // namespace

void Rounds::start() {
  const bool is_forked = facts.fork.parent != 0;
  started_ = clock::now();
  status.earlier_oom_kills = count_oom_kills();
  status.memory.start(is_forked);
  status.has_measured = true;
  status.samples.clear();
  sampler_.clear();
  Event event = {};
  event.describe_calling_thread();
  start_ticks_ = event.has_own_proc() ? watch::stat_of(event.pid).start_ticks : 0;
}

void Rounds::track_memory() {
  const uint64_t grown = status.memory.measure();
  if (grown == 0) return;
  with_readers([&] { status.memory.note_growth(grown, sampler_.find_place(status.process)); });
  alert_until_ = clock::now() + kPollPeriod / 2;
  if (status.memory.needs_sample(find_memory_room())) has_grown_ = has_news_ = true;
}

void Rounds::track_progress() {
  const Microseconds start = clock::now();
  if (watch::has_calls() && start - context::pace().last() < poll_period()) {
    status.is_idle = status.is_serving = false;
    sampler_.start_again();
  } else {
    with_readers([&] {
      const Microseconds moved_at = sampler_.find_move(status.process, start);
      const bool may_be_in_handler = moved_at - status.signal_in_stall < kSignalHandlerTime;
      if (moved_at > status.stall.frames.last() && !may_be_in_handler) status.stall.frames.note_step(moved_at);
      status.is_idle = sampler_.is_idle();
      status.is_serving = sampler_.is_serving();
    });
  }
  if (const Microseconds latest = status.stall.last_progress(); latest != status.progress_seen) {
    status.cpu_time_at_progress = clock::cpu_time_of_process(status.process);
    status.progress_seen = latest;
  }
}

// Jobs often fail in their first step. A state that shows only the imports, no rank or no step would say little then.
void Rounds::track_start() {
  bool is_importing = was_importing_;
  if (was_importing_ || !status.rank().is_known()) {
    with_readers([&] {
      if (was_importing_) is_importing = sampler_.find_place(status.process).is_importing;
      if (!status.rank().is_known()) status.group_rank = cpython::group_rank();
    });
  }
  has_news_ |= is_importing != was_importing_ || watch::has_calls() != had_calls_;
}

// Returns the time until the next round. It is random, since samples at a fixed rate could keep step with the job.
Microseconds Rounds::sample_rank() {
  constexpr int kTimeShare = 1000;
  if (status.role != watch::Role::kRank || !status.group_rank.is_known()) return kMemoryPeriod;
  if (const Microseconds start = clock::now(); start >= next_sample_) {
    const Microseconds cpu_time = clock::cpu_time_of_thread(status.thread);
    with_readers([] { status.samples.take(status.process); });
    const Microseconds cost = clock::cpu_time_of_thread(status.thread) - cpu_time;
    const Microseconds mean = std::clamp(cost * kTimeShare, kMemoryPeriod, kPollPeriod);
    next_sample_ = start + mean / 2 + static_cast<Microseconds>(random_word() % mean);
  }
  return std::clamp<Microseconds>(next_sample_ - clock::now(), kMillisecond, kMemoryPeriod * 3 / 2);
}

void Rounds::poll() {
  track_start();
  track_progress();
  deliver_stuck_signal(had_pending_signal_);
  // Walking the cgroups is a large part of a round. A limit that is set later is seen at the next state.
  if (has_state_ && status.memory.needs_sample(has_cgroup_limit_ ? find_memory_room() : find_machine_memory_room()))
    has_grown_ = has_news_ = true;
  // Python's only thread can end by pthread_exit, as one that has forked does. The main thread then stays a zombie.
  // The kernel adds up every thread's time for this file, so it is read only where the two can be alone.
  if (watch::count_threads() != 1 + watch::kOwnThreads) return;
  const watch::ProcessStat own = watch::stat_of(status.process);
  is_alone_ = own.state == 'Z' && own.start_ticks == start_ticks_;
}

Microseconds Rounds::run_round() {
  if (has_ended_) return kPollPeriod;
  if (started_ == 0) start();
  status.stall.expect_sensor(clock::now(), 0);
  const Microseconds period = sample_rank();
  track_memory();
  if (clock::now() >= next_poll_) {
    next_poll_ = clock::now() + poll_period() - kShortPeriod / 2;
    poll();
  }
  keep_in_touch();
  const bool awaits_welcome = !status.has_recorder && !link_.has_given_up() && clock::now() - started_ < 2 * kSecond;
  const bool is_urgent = clock::now() < alert_until_ || has_news_ || awaits_welcome;
  const Microseconds pause = is_urgent ? kShortPeriod : std::min(period, poll_period());
  status.stall.expect_sensor(clock::now(), pause);
  return pause;
}

}  // namespace segvcatch
