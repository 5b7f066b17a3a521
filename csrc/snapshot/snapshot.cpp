#include "snapshot/snapshot.h"

#include <sys/prctl.h>

#include <optional>

#include "capture/capture.h"
#include "capture/threads/tasks.h"
#include "dump/secrets.h"
#include "safe/guard.h"
#include "safe/signals.h"
#include "safe/soft_errors.h"
#include "snapshot/awake_threads.h"
#include "snapshot/scratch.h"
#include "snapshot/turn.h"

namespace segvcatch::snapshot {
namespace {

using Outcome = Collector::Outcome;

constexpr size_t kThreadBytes = Scratch::kBufferBytes / 4 * 3;
constexpr int kSignalsToTry = 8;

// On a thread that is taking a snapshot, such a signal could get no dump of its own, and would kill the one under way.
class EndingSignalsBlocked {
 public:
  EndingSignalsBlocked() : opened_(signals::kEndingSet & ~sys::change_mask(SIG_BLOCK, signals::kEndingSet)) {}
  EndingSignalsBlocked(const EndingSignalsBlocked&) = delete;
  EndingSignalsBlocked& operator=(const EndingSignalsBlocked&) = delete;
  ~EndingSignalsBlocked() { sys::change_mask(SIG_UNBLOCK, opened_); }

 private:
  sys::SignalSet opened_;
};

Collector collector;  // static, since a crash can ask for it at any moment
Parking parking;
Deadline parked_until;

void open_parking(Deadline deadline) {
  parked_until = deadline;
  parking.open();
}

void on_stop_signal(int /*signal*/, siginfo_t* /*info*/, void* context) {
  parking.park(memory::address_of(context), parked_until);
}

// Borrows a real-time signal that the program does not use.
class StopSignal {
 public:
  StopSignal() {
    for (int signal = signals::kStop; signal > signals::kStop - kSignalsToTry && number_ == 0; --signal) {
      const signals::Handler handler = signals::handler_of(signal);
      if (handler == nullptr || handler == on_stop_signal) number_ = signal;
    }
    if (number_ != 0 && !signals::set_handler(number_, on_stop_signal)) number_ = 0;
  }
  StopSignal(const StopSignal&) = delete;
  StopSignal& operator=(const StopSignal&) = delete;

  ~StopSignal() {
    if (number_ == 0 || signals::handler_of(number_) != on_stop_signal) return;
    // Ignoring a signal discards it wherever it is pending. By default it would kill.
    struct sigaction ignore = {};
    ignore.sa_handler = SIG_IGN;
    signals::real_sigaction(number_, &ignore, nullptr);
    signals::set_default(number_);
  }

  int number() const { return number_; }  // 0 if none is free

 private:
  int number_ = 0;
};

class Snapshot {
 public:
  Snapshot(const Event& event, Microseconds timeout, Destination destination, Scratch& scratch)
      : capture_{event,
                 scratch.settings,
                 Budget::of(event, timeout),
                 scratch.workspace,
                 {scratch.buffer, sizeof scratch.buffer},
                 kThreadBytes,
                 !event.is_last()},
        scratch_(scratch) {
    capture_.tries_recorder = destination == Destination::kRecorder;
  }

  void take() {
    soft_errors::clear();
    if (!capture_.resumes_threads) prepare_to_park_for_good();
    const bool is_done = work_in_collectors();
    if (is_ptracer_named_) sys::call(SYS_prctl, PR_SET_PTRACER, 0);
    if (!is_done) work_in_this_thread();
    guard::leave_this_thread();
  }

 private:
  void prepare_to_park_for_good() {
    // A sandbox may refuse us the handler, and without one the signal kills.
    method_.signal = signals::set_handler(signals::kStop, on_stop_signal) ? signals::kStop : 0;
    open_parking(Deadline::after(3 * capture_.settings.timeout));
  }

  void stop_threads() {
    const Budget& budget = capture_.budget;
    stop_while_asleep(capture_, [&] {
      if (capture_.resumes_threads && method_.signal != 0) open_parking(budget.end.at_most(budget.capture));
      // A thread that is stuck in a driver never stops, and the others wait for it.
      capture_.workspace.threads.stop(capture_.event, parking, method_, budget.end.at_most(budget.capture / 10));
    });
  }

  void work() {
    StoppedThreads& threads = capture_.workspace.threads;
    stop_threads();
    was_ptrace_refused_ = method_.by_ptrace && method_.signal == 0 && threads.was_ptrace_refused();
    if (was_ptrace_refused_) return;
    const bool keeps_stopped = !capture_.resumes_threads && method_.signal != 0;
    if (keeps_stopped) threads.park_when_released();
    capture_.survey();
    capture_.write_dump();
    if (!keeps_stopped) threads.resume();
    memory::close();
  }

  static void work_for(void* self) { static_cast<Snapshot*>(self)->work(); }

  // Returns false if the work is left to this thread.
  bool work_in_collectors() {
    while (capture_.budget.end.left() > 0) {
      const Collector::Result result = collector.run(capture_.event, capture_.budget, -1, work_for, this);
      if (election::crashing_thread.is_held()) return true;
      if (result.outcome == Outcome::kNotStarted) return false;
      if (result.outcome != Outcome::kDone) {
        if (capture_.workspace.is_saved()) return true;
        if (!capture_.learn_from_failure(result)) return false;
      } else if (!was_ptrace_refused_) {
        return true;
      } else if (is_ptracer_named_ || !name_ptracer()) {
        return false;
      }
    }
    return true;
  }

  // Under Yama a process may be traced only by the one that it names, and by that one's descendants. This replaces
  // any that the program has named, so it is done only once ptrace was refused.
  bool name_ptracer() {
    is_ptracer_named_ = sys::call(SYS_prctl, PR_SET_PTRACER, capture_.event.pid) == 0;
    return is_ptracer_named_;
  }

  void work_in_this_thread() {
    method_.by_ptrace = capture_.in_collector = false;
    std::optional<StopSignal> signal;
    if (capture_.resumes_threads) method_ = {false, signal.emplace().number(), true, nullptr};
    guard::adopt_this_thread();
    arch::call_on_stack(work_for, this, scratch_.stack + sizeof scratch_.stack);  // the thread's own may be small
  }

  Capture capture_;
  Scratch& scratch_;
  StopMethod method_ = {true, 0, false, capture_.resumes_threads ? tasks::is_blocked_writing : nullptr};
  bool was_ptrace_refused_ = false;
  bool is_ptracer_named_ = false;
};

View why_not_saved() {
  const auto is_folders = [](const soft_errors::Entry& entry) { return entry.stage == "folder"; };
  const auto* entry = std::find_if(soft_errors::entries.begin(), soft_errors::entries.end(), is_folders);
  return entry != soft_errors::entries.end() ? entry->message : "time ran out";
}

}  // namespace

void take(Event& event, Microseconds timeout, Destination destination, Result& result) {
  Text path(result.path, sizeof result.path);
  Text problem(result.problem, sizeof result.problem);
  const EndingSignalsBlocked blocked;
  const Turn turn(Deadline::after(timeout));
  if (!turn) return static_cast<void>(problem.add("another snapshot is still under way"));
  // A crash that begins from here on cancels the collector.
  collector.reset();
  if (election::crashing_thread.is_held()) return;
  Scratch* scratch = Scratch::get();
  if (scratch == nullptr) return static_cast<void>(problem.add("there is no memory for it"));
  scratch->settings = settings::current();
  event.describe_calling_thread();
  Snapshot(event, timeout, destination, *scratch).take();
  // A crash has the readers by now, and they may still point into the scratch memory.
  if (election::crashing_thread.is_held()) return;
  secrets::forget_all();
  scratch->workspace.is_saved() ? path.add(scratch->workspace.path) : problem.add(why_not_saved());
  Scratch::release();
}

void cancel(Deadline deadline) {
  if (!Turn::is_taken()) return;
  collector.cancel(deadline);
  parking.close();
}

}  // namespace segvcatch::snapshot
