#include "crash/crash.h"

#include <sys/prctl.h>

#include <utility>

#include "capture/capture.h"
#include "capture/descriptors.h"
#include "crash/death.h"
#include "dump/recorder_socket.h"
#include "dump/secrets.h"
#include "report/reporter.h"
#include "safe/guard.h"
#include "safe/signals.h"
#include "safe/soft_errors.h"
#include "sampling/status.h"
#include "saving/saving.h"
#include "shared/limits.h"
#include "snapshot/snapshot.h"
#include "snapshot/turn.h"
#include "watch/sensor.h"

namespace segvcatch::crash {
namespace {

using Outcome = Collector::Outcome;

// Names, inlined calls and source lines can make a dump three times as large, and it must stay readable.
constexpr size_t kThreadBytes = shared::limits::kMaxBytes / 5;

// All that a crash needs is reserved here, and touched only then.
struct Reserved {
  Workspace workspace;
  Collector collector;
  Console console;
  PlainReport plain_report;
  ReporterProcess reporter;
  char buffer[1 << 20];  // most dumps fit, and take one write
  alignas(16) char fault_stack[Collector::kFaultStackBytes];
} reserved = {};

// One crash. It notes what is done, so that each attempt goes on from where the last one stopped.
class Response {
 public:
  explicit Response(const Event& event, const Settings& settings)
      : capture_{event,
                 settings,
                 Budget::of(event, settings.timeout),
                 reserved.workspace,
                 {reserved.buffer, sizeof reserved.buffer},
                 kThreadBytes,
                 false},
        wants_reporter_(settings.report) {}

  void run() {
    reserved.console.open();
    const Deadline others_done = capture_.budget.end.at_most(capture_.budget.capture / 10);
    snapshot::cancel(others_done);
    Turn::wait_for_holder(others_done);
    soft_errors::clear();
    if (!work_in_collectors()) work_in_this_thread();
    print_plain_report();
  }

 private:
  void work() {
    const Budget& budget = capture_.budget;
    StoppedThreads& threads = reserved.workspace.threads;
    // A sandbox may have refused us the handler, and without one the signal kills.
    const int signal = signals::handler_of(signals::kStop) != nullptr ? signals::kStop : 0;
    threads.stop(capture_.event, parking, {capture_.in_collector, signal, false, nullptr},
                 budget.end.at_most(budget.capture / 3));
    // A thread that ran on after the collector has gone could exit 0 and hide the crash.
    threads.park_when_released();
    descriptors::make_room(reserved.console.descriptor());
    if (dump_tried_) return;
    capture_.survey();
    guard::run([this] { reserved.plain_report.prepare(capture_.event, reserved.workspace); });
    // Nothing can free this thread if the folder hangs.
    if (!capture_.in_collector && !wants_reporter_) {
      reserved.plain_report.print_stack(capture_.event, reserved.console, budget.end);
    }
    capture_.write_dump();
    dump_tried_ = true;
    tell_recorder();
    if (!reserved.workspace.is_saved()) return;
    if (capture_.settings.inputs != 0) saving::save_call(capture_);
    if (wants_reporter_) run_reporter();
  }

  void tell_recorder() const {
    recorder::Socket socket = {};
    if (!watch::status.is_watching(capture_.event.pid) || socket.connect("visitor") != 0) return;
    const PassedVariables variables(capture_.settings);
    TextBuffer<128> words("crash ");
    words.number(capture_.event.delivery.signal).add(' ').add(reserved.workspace.id);
    if (variables.error() == 0) socket.send(words.view(), reserved.workspace.path, {variables.fd()});
    socket.close();
  }

  void run_reporter() const {
    Reporter reporter(capture_.settings, capture_.budget, reserved.reporter, reserved.console, reserved.plain_report);
    const auto explain = [&] {
      TextBuffer<1024> masked;
      secrets::mask(reporter.problem(), masked);
      soft_errors::add("reporter", masked.view());
      reserved.plain_report.reopen_ending();
    };
    const bool has_started = reporter.start(reserved.workspace.path, reserved.workspace.json.bytes());
    while (has_started && reporter.follow()) {
      explain();
      print_plain_report();
    }
    if (!reporter.problem().empty()) explain();
  }

  // Returns false if the work is left to this thread.
  bool work_in_collectors() {
    // Under Yama a process may be traced only by those it names, and by their descendants.
    sys::call(SYS_prctl, PR_SET_PTRACER, capture_.event.pid);
    while (capture_.budget.end.left() > 0) {
      const Collector::Result result = reserved.collector.run(
          capture_.event, capture_.budget, reserved.console.descriptor(),
          [](void* self) { static_cast<Response*>(self)->work(); }, this);
      guard::adopt_this_thread();
      if (result.outcome == Outcome::kDone) return true;
      if (result.outcome == Outcome::kNotStarted) {
        note_no_collector(result.error);
        return false;
      }
      const View fate = result.outcome == Outcome::kHung ? "the collector hung" : "the collector died";
      if (dump_tried_) {
        soft_errors::add("reporter", TextBuffer<64>(fate).add(" during the report").view());
        return true;
      }
      if (!capture_.learn_from_failure(result)) {
        soft_errors::add("collector", TextBuffer<64>(fate).add(", so the handler did its work").view());
        return false;
      }
    }
    return true;
  }

  void note_no_collector(long error) {
    soft_errors::add_errno("collector", "the collector could not start, so the handler did its work", error);
    if (error == -EINVAL) death::expect_emulator();
    // The reporter needs a clone too, and only Valgrind has one for it.
    if (wants_reporter_ && !facts.under_valgrind) {
      wants_reporter_ = false;
      soft_errors::add_errno("reporter", "the reporter could not start", error);
    }
  }

  void work_in_this_thread() {
    start_watchdog();
    capture_.in_collector = false;
    descriptors::leave_shared_table(reserved.console.descriptor());
    sys::call(SYS_umask, 077);
    work();
  }

  void start_watchdog() {
    static Response* current;
    current = this;
    signals::set_handler(signals::kWatchdog, [](int, siginfo_t*, void*) {
      soft_errors::add("reporter", "time ran out");
      current->print_plain_report();
      death::now(current->capture_.event.delivery.signal, current->capture_.event.delivery.info);
    });
    sigevent expiry = {};
    expiry.sigev_notify = SIGEV_THREAD_ID;
    expiry.sigev_signo = signals::kWatchdog;
    expiry._sigev_un._tid = capture_.event.thread;
    int timer = 0;
    const itimerspec when = {{}, clock::to_timespec(capture_.budget.end.left() + time_to_print())};
    if (sys::call(SYS_timer_create, CLOCK_MONOTONIC, &expiry, &timer) == 0) {
      sys::call(SYS_timer_settime, timer, 0, &when, 0);
    }
  }

  // A part of what the budget leaves for dying.
  Microseconds time_to_print() const { return std::min(capture_.settings.timeout / 40, kSecond / 8); }

  void print_plain_report() const {
    const Deadline deadline = {std::max(capture_.budget.end.time, clock::now() + time_to_print())};
    reserved.plain_report.print(capture_.event, reserved.workspace, reserved.console, deadline);
  }

  Capture capture_;
  bool wants_reporter_;
  bool dump_tried_ = false;
};

}  // namespace

void capture_and_report(Event& event) {
  // The thread's own alternate stack holds the signal's frame, which a second signal would overwrite.
  const stack_t for_faults = {reserved.fault_stack, 0, sizeof reserved.fault_stack};
  sys::call(SYS_sigaltstack, &for_faults, 0);
  guard::adopt_this_thread();
  sys::change_mask(SIG_SETMASK, ~(signals::kFatalSet | sys::signal_bit(signals::kWatchdog)));
  event.describe_calling_thread();
  // A vfork child that crashed has used these before.
  reserved.collector.reset();
  reserved.plain_report.clear();
  reserved.workspace.path[0] = '\0';
  Response(event, settings::current()).run();
  sensor::end_before_death();
  sys::change_mask(SIG_BLOCK, sys::kAllSignals);
}

}  // namespace segvcatch::crash
