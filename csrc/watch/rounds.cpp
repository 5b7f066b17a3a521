#include "watch/rounds.h"

#include <utility>

#include "capture/descriptors.h"
#include "capture/threads/tasks.h"
#include "cpython/process_group.h"
#include "dump/secrets.h"
#include "hooks/masks.h"
#include "safe/guard.h"
#include "safe/maps.h"
#include "sampling/proxy.h"
#include "sampling/status.h"
#include "snapshot/live_report.h"
#include "snapshot/turn.h"

namespace segvcatch {
namespace {

using masks::FaultsOpen;
using watch::status;
using Role = watch::Notice::Role;

constexpr Microseconds kMemoryPeriod = kSecond / 3;
// A process can fill its limit within one usual period.
constexpr Microseconds kMemoryPeriodWhileGrowing = 25 * kMillisecond;
constexpr Microseconds kPollPeriod = kSecond;
constexpr Microseconds kBetweenRecords = 50 * kMillisecond;
constexpr int kMostTornRecords = 20;  // in a row
// The program's handler of SIGTERM changes the frames of a hung thread, which is no progress. It covers two samples.
constexpr Microseconds kSigtermHandlerTime = 5 * kSecond;
// Frames are sampled the more seldom the longer it takes.
constexpr int kSamplingTimeShare = 4000;

Microseconds poll_period() {
  const Microseconds limit = settings::current().hang_time;
  return limit != 0 ? std::clamp(limit / 4, kMemoryPeriodWhileGrowing, kPollPeriod) : kPollPeriod;
}

Rank own_rank() { return settings::current().rank.is_known() ? settings::current().rank : status.group_rank; }

}  // namespace

void Rounds::start() {
  is_forked_ = facts.fork.parent != 0;
  next_sample_ = next_poll_ = next_record_ = last_record_ = growing_until_ = 0;
  torn_records_ = 0;
  started_ = clock::now();
  is_first_round_ = true;
  was_sigterm_pending_ = is_alone_ = false;
  // A forked child keeps its parent's `group_rank`. Until the first round, it counts as any child of a pool does.
  status.role = is_forked_ && status.process == facts.fork.parent ? Role::kChild : Role::kRoot;
  status.is_idle = status.has_ancestors = false;
  status.earlier_oom_kills = -1;
  status.frames.restart(clock::now());
  status.memory.clear(is_forked_);
  sampler_.clear();
  stall_.clear();
  record_.start();
}

void Rounds::enter_thread() {
  const Turn turn(Deadline::after(kMemoryPeriod));
  const FaultsOpen open;
  if (turn) guard::adopt_this_thread();  // for a seccomp filter that traps
  descriptors::take_empty_table();
  guard::leave_this_thread();
}

template <typename Read>
void Rounds::with_readers(Read read) {
  const Turn turn(Deadline::after(kMemoryPeriod));
  if (!turn) return;
  const FaultsOpen open;
  guard::adopt_this_thread();
  // process_vm_readv refuses a device's memory by itself. A pipe does not, so that needs the map.
  maps::clear();
  if (memory::open(true) && memory::method_name() == "pipe") maps::load();
  guard::run(read);
  memory::close();
  secrets::forget_all();
  guard::leave_this_thread();
}

void Rounds::track_memory() {
  const uint64_t grown = status.memory.measure();
  if (grown == 0) return;
  with_readers([&] { status.memory.note_growth(grown, sampler_.find_place(status.process)); });
  growing_until_ = clock::now() + kPollPeriod / 2;
  if (status.memory.needs_sample(find_memory_room())) next_record_ = 0;
}

void Rounds::track_progress() {
  const Microseconds start = clock::now();
  // With calls to go by, the frames only tell whether a process that stands still is idle.
  const bool is_needed = !watch::has_calls() || start - watch::progress().last() > 2 * kPollPeriod;
  if (!is_needed) status.is_idle = false;
  if (is_needed && start >= next_sample_) {
    const Microseconds cpu_time = clock::cpu_time_of_thread(status.thread);
    const bool may_be_in_handler = start - status.sigterm_in_stall < kSigtermHandlerTime;
    with_readers([&] {
      if (sampler_.has_moved(status.process) && !may_be_in_handler) status.frames.note_step(start);
      status.is_idle = sampler_.is_idle();
      status.frames_seen = start;
    });
    const Microseconds cost = clock::cpu_time_of_thread(status.thread) - cpu_time;
    const Microseconds limit = settings::current().hang_time;
    next_sample_ = start + std::min({cost * kSamplingTimeShare, 2 * kPollPeriod, limit != 0 ? limit / 8 : kSecond});
  }
  if (const Microseconds latest = watch::progress().last(); latest != status.progress_seen) {
    status.cpu_time_at_progress = clock::cpu_time_of_process(status.process);
    status.progress_seen = latest;
  }
  watch::Notice{status.role, variables_.hash, status.progress_seen}.post();
}

// The kernel gives SIGTERM to a thread that is stuck in a driver as readily as to any other. With no handler, it would
// have killed the process all the same.
void Rounds::deliver_stuck_sigterm() {
  constexpr sys::SignalSet kTerm = sys::signal_bit(SIGTERM);
  sys::SignalSet pending = 0;
  sys::call(SYS_rt_sigpending, &pending, sizeof pending);
  if (!std::exchange(was_sigterm_pending_, (pending & kTerm) != 0) || !was_sigterm_pending_) return;
  Event event = {};
  event.describe_calling_thread();
  const tasks::Status main = tasks::status_of(event, event.pid);
  if (main.state != 'D' || (main.blocked & kTerm) != 0) return;
  // The program's handler may write to its files.
  watch::proxy::run([] {
    sys::change_mask(SIG_UNBLOCK, kTerm);
    sys::change_mask(SIG_BLOCK, kTerm);
  });
}

// Jobs often fail in their first step. Until its next record, a new rank would leave no number if it is killed, and
// would take its launcher's SIGTERM for routine.
void Rounds::track_rank() {
  if (!own_rank().is_known()) with_readers([] { status.group_rank = cpython::torch_rank(); });
  if (own_rank().number() != recorded_rank_.number()) next_record_ = 0;
}

// A record that shows only the imports, or no step, would say little of a kill in the first seconds of the work.
void Rounds::track_start() {
  bool is_importing = was_importing_;
  if (was_importing_) with_readers([&] { is_importing = sampler_.find_place(status.process).is_importing; });
  if (is_importing != was_importing_ || watch::has_calls() != had_calls_) next_record_ = 0;
}

void Rounds::poll() {
  const Settings& settings = settings::current();
  track_rank();
  track_start();
  track_progress();
  deliver_stuck_sigterm();
  if (const View id = requests_.take_new(settings); !id.empty()) {
    Event event = {};
    event.kind = EventKind::kSnapshot;
    event.request = id;
    const FaultsOpen open;
    snapshot::take(event, settings.timeout, answer_);
  }
  if (stall_.has_become_hang(settings.hang_time)) {
    watch::Place place = {};
    with_readers([&] { place = sampler_.find_place(status.process); });
    const Rank known = own_rank();
    const snapshot::Result* dump = nullptr;
    {
      const FaultsOpen open;
      dump = &stall_.report_hang(known.is_known() ? known.number() : variables_.rank, place);
    }
    if (!status.is_idle_child()) report(*dump);
  }
  // Walking the cgroups is a large part of a round. A limit that is set later is seen at the next record.
  if (status.memory.needs_sample(has_cgroup_limit_ ? find_memory_room() : find_machine_memory_room())) next_record_ = 0;
  // Python's only thread can end by pthread_exit, as one that has forked does. The main thread then stays a zombie.
  const watch::ProcessStat own = watch::stat_of(status.process);
  is_alone_ = own.state == 'Z' && own.threads == 1 + watch::kOwnThreads && own.start_ticks == start_ticks_;
}

void Rounds::identify(const Environment& environment) {
  variables_ = environment.rank_variables();
  if (const Rank rank = cpython::torch_rank(); rank.is_known()) status.group_rank = rank;
  const Rank rank = recorded_rank_ = own_rank();
  if (is_first_round_) {
    inherited_rank_ = is_forked_ ? rank : Rank();
    Event event = {};
    event.describe_calling_thread();
    status.ancestors.clear();
    if (event.has_own_proc()) watch::load_ancestors(event.pid, variables_, true, status.ancestors);
    // A parent that has just forked may have no watcher for the moment.
    if (status.role == Role::kChild && !status.ancestors.empty()) status.ancestors[0].watched = true;
    status.has_ancestors = true;
    start_ticks_ = event.has_own_proc() ? watch::stat_of(event.pid).start_ticks : 0;
  }
  const bool has_own_group = rank.is_known() && rank.number() != inherited_rank_.number();
  status.role = watch::find_role(status.ancestors, variables_, has_own_group, status.role);
}

void Rounds::renew_record() {
  const Settings& settings = settings::current();
  last_record_ = clock::now();
  // The first record shows only imports, so the next few come sooner.
  next_record_ = last_record_ + std::clamp(last_record_ - started_, kSecond, watch::kRecordPeriod) - kMemoryPeriod;
  const MemoryRoom room = find_memory_room();
  has_cgroup_limit_ = room.has_cgroup_limit;
  status.memory.add_sample(room);
  bool is_ready = false;
  with_readers([&] {
    identify(record_.load_environment(settings));
    was_importing_ = sampler_.find_place(status.process).is_importing;
    had_calls_ = watch::has_calls();
    record_.prepare(settings);
    is_ready = true;
  });
  watch::Notice{status.role, variables_.hash, watch::progress().last()}.post();
  if (!is_ready) return;
  // The last record stays until there is a whole stack to replace it with. One that stays unreadable is really so.
  torn_records_ = status.has_torn_stack ? std::min(torn_records_, kMostTornRecords) + 1 : 0;
  const bool is_retried = torn_records_ != 0 && torn_records_ <= kMostTornRecords;
  if (is_retried) next_record_ = 0;
  if (!is_retried || is_first_round_) record_.save(settings);
}

Microseconds Rounds::run_round() {
  election::wait_if_crashing();
  if (is_first_round_) {
    status.earlier_oom_kills = count_oom_kills();
    requests_.start(settings::current());
  }
  track_memory();
  if (clock::now() >= std::max(next_record_, last_record_ + kBetweenRecords)) renew_record();
  is_first_round_ = !status.has_ancestors;
  if (clock::now() >= next_poll_) {
    next_poll_ = clock::now() + poll_period() - kMemoryPeriodWhileGrowing / 2;
    poll();
  }
  const bool is_urgent = clock::now() < growing_until_ || next_record_ == 0;
  return is_urgent ? kMemoryPeriodWhileGrowing : std::min(kMemoryPeriod, poll_period());
}

void Rounds::report(const snapshot::Result& dump) {
  is_reporting_ = true;
  watch::proxy::run([&] {
    const FaultsOpen open;
    live_report::run(dump, reporter_);
  });
  is_reporting_ = false;
}

void Rounds::finish(bool succeeded) {
  Record::remove();
  next_record_ = 0;
  if (succeeded) stall_.note_end();
}

}  // namespace segvcatch
