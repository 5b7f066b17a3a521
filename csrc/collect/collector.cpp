#include "collect/collector.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "arm/config.h"
#include "collect/capture.h"
#include "collect/console.h"
#include "collect/descriptors.h"
#include "collect/plain_report.h"
#include "collect/reporter.h"
#include "collect/threads.h"
#include "safe/guard.h"
#include "safe/soft_errors.h"

namespace segvcatch::collector {
namespace {

alignas(16) char stack[kStackBytes];
alignas(16) char fault_stack[64 << 10];

// The kernel sets it to kGone when the collector dies.
enum : int { kGone = 0, kWorking = 1, kDoneAndLeaving = 2, kDoneAndHolding = 3 };
std::atomic<int> state;

// What is done, so that the handler can go on from where a collector stopped.
struct Progress {
  bool dump_tried;
  bool reporter_tried;
  capture::Options options;
  capture::Result result;
} progress;

Budget budget;

Budget share_out(Microseconds timeout) {
  // The default is 3 s to capture, 5 s to report and 15 s to upload. A short timeout is taken from the upload first.
  const Microseconds unit = std::max(timeout / 23, std::min(timeout / 10, kSecond));
  const Microseconds to_die = std::min(timeout / 10, 500 * kMillisecond);
  return {3 * unit, 5 * unit, {crash.began + timeout - to_die}};
}

void catch_own_faults() {
  const stack_t ours = {fault_stack, 0, sizeof fault_stack};
  sys::call(SYS_sigaltstack, &ours, 0);
  guard::adopt_this_thread();
  sys::change_mask(SIG_SETMASK, ~(signals::kFatalSet | sys::signal_bit(signals::kWatchdog)));
}

void work() {
  const bool in_handler = progress.options.in_handler;
  sys::call(SYS_umask, 077);
  descriptors::take_own(in_handler, console::descriptor());
  threads::stop_all(!in_handler, budget.end.at_most(budget.capture / 3));
  descriptors::make_room(console::descriptor());
  const memory::Method method = memory::open(progress.options.allow_vm_read);
  if (!progress.dump_tried) {
    capture::write_dump(progress.options, method, budget, progress.result);
    progress.dump_tried = true;
  }
  const auto print_plainly = [] { guard::run([] { plain_report::print(progress.result, budget.end); }); };
  if (config.report && progress.result.saved() && !progress.reporter_tried) {
    progress.reporter_tried = true;
    reporter::run(progress.result.path, budget, print_plainly);
  }
  if (!console::has_report()) print_plainly();
}

int collector_main() {
  // Before Linux 5.16, a signal that dumps core kills every process that shares the memory.
  for (const int signal : signals::kFatal) {
    signals::set_handler(signal, [](int number, siginfo_t* info, void* context) {
      if (!survive_own_fault(number, info, context)) sys::exit(1);
    });
  }
  catch_own_faults();
  sys::call(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
  sys::call(SYS_prctl, PR_SET_NAME, "segvcatch");
  const long parent = sys::call(SYS_getppid);
  if (parent > 0 && parent != crash.pid) return 0;
  work();
  // A ptrace stop ends when the tracer does, and a thread that ran on could exit 0 and hide the crash.
  const bool must_hold = threads::any_traced();
  state = must_hold ? kDoneAndHolding : kDoneAndLeaving;
  sys::call(SYS_futex, &state, FUTEX_WAKE, 1);
  const Deadline limit = {budget.end.time + 2 * kSecond};
  if (must_hold) wait_until(limit, [parent] { return sys::call(SYS_getppid) != parent; });
  return 0;
}

// Returns the wait status, or -1.
int reap(long child) {
  int status = -1;
  const auto is_reaped = [&] { return sys::call(SYS_wait4, child, &status, WNOHANG | __WALL, 0) != 0; };
  wait_until(Deadline::after(200 * kMillisecond), is_reaped);
  return status;
}

// Returns once the collector is done or gone, has shown no sign of life for long, or has used up the time.
void watch() {
  constexpr Microseconds kPause = 20 * kMillisecond;
  uint32_t beats = clock::heartbeats;
  Deadline patience = budget.end.at_most(budget.capture);
  while (state == kWorking && patience.left() > 0) {
    const timespec pause = clock::to_timespec(kPause);
    const long result = sys::call(SYS_futex, &state, FUTEX_WAIT, kWorking, &pause);
    if (result < 0 && result != -ETIMEDOUT) clock::sleep(kMillisecond);
    if (clock::heartbeats == beats) continue;
    beats = clock::heartbeats;
    patience = budget.end.at_most(budget.capture);
  }
}

bool delegate() {
  // Under Yama a process may be traced only by those it names, and by their descendants.
  sys::call(SYS_prctl, PR_SET_PTRACER, crash.pid);
  state = kWorking;
  // No exit signal, so that the program's wait() never sees it. CLONE_UNTRACED keeps a debugger from taking it
  // for a thread.
  const long child =
      arch::clone(collector_main, stack + sizeof stack, CLONE_VM | CLONE_UNTRACED | CLONE_CHILD_CLEARTID, &state);
  if (child < 0) {
    crash.is_emulated = child == -EINVAL;
    soft_errors::add_errno("collector", "the collector could not start, so the handler did its work", child);
    return false;
  }
  watch();
  const int last_state = state;
  if (last_state == kDoneAndHolding) return true;
  if (last_state == kWorking) sys::call(SYS_kill, child, SIGKILL);
  const int status = reap(child);
  if (last_state == kDoneAndLeaving || console::has_report()) {
    // It may have been killed, and let go of the threads.
    if (status != 0) threads::stop_all(false, budget.end.at_most(100 * kMillisecond));
    return true;
  }
  soft_errors::clear();
  soft_errors::add("collector", last_state == kWorking ? "the collector hung, so the handler did its work"
                                                       : "the collector died, so the handler did its work");
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGSYS) progress.options.allow_vm_read = false;
  capture::learn_from_failure(last_state == kWorking, progress.options);
  return false;
}

void start_watchdog(signals::Handler on_timeout) {
  signals::set_handler(signals::kWatchdog, on_timeout);
  sigevent event = {};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = signals::kWatchdog;
  event._sigev_un._tid = crash.thread;
  int timer = 0;
  const itimerspec when = {{}, clock::to_timespec(budget.end.left() + std::min(config.timeout / 20, kSecond / 4))};
  if (sys::call(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) == 0)
    sys::call(SYS_timer_settime, timer, 0, &when, 0);
}

}  // namespace

void handle_crash(signals::Handler on_timeout) {
  catch_own_faults();
  crash.note_circumstances();
  budget = share_out(config.timeout);
  progress.dump_tried = progress.reporter_tried = false;
  progress.options = {};
  progress.result.clear();
  soft_errors::clear();
  console::open();
  if (!delegate()) {
    progress.options.in_handler = true;
    start_watchdog(on_timeout);
    guard::adopt_this_thread();
    work();
  }
  sys::change_mask(SIG_BLOCK, sys::kAllSignals);
}

bool survive_own_fault(int signal, siginfo_t* info, void* context) {
  constexpr int kSeccomp = 1;  // SYS_SECCOMP
  if (signal == SIGSYS && info->si_code == kSeccomp) {
    arch::set_system_call_result(*static_cast<ucontext_t*>(context), -ENOSYS);
    return true;
  }
  if (info->si_code == SI_USER) return true;  // one more kill, and no fault of ours
  guard::abandon_step();
  return false;
}

}  // namespace segvcatch::collector
