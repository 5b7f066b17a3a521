#include "capture/collector.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "capture/descriptors.h"
#include "safe/arch.h"
#include "safe/facts.h"
#include "safe/guard.h"
#include "safe/signals.h"

namespace segvcatch {
namespace {

enum : uint8_t { kGone = 0, kWorking = 1 };

// Before Linux 5.16, a signal that dumps core kills every process that shares the memory.
void on_fatal_signal(int /*signal*/, siginfo_t* info, void* context) {
  if (!guard::intercept(info, context) && signals::is_own_failure(*info, *static_cast<ucontext_t*>(context))) {
    sys::exit(1);
  }
}

// Returns the wait status, or -1.
int reap(long child, Deadline deadline) {
  int status = -1;
  wait_until(deadline, [&] { return sys::call(SYS_wait4, child, &status, WNOHANG | __WALL, 0) != 0; });
  return status;
}

}  // namespace

void Collector::reset() {
  runs_ = 0;
  pid_ = 0;
  cancelled_ = false;
}

int Collector::main() {
  pid_ = sys::pid();
  if (cancelled_) return 1;
  for (const int signal : signals::kFatal) signals::set_handler(signal, on_fatal_signal);
  const stack_t for_faults = {fault_stack_, 0, sizeof fault_stack_};
  sys::call(SYS_sigaltstack, &for_faults, 0);
  guard::adopt_this_thread();
  sys::change_mask(SIG_SETMASK, ~signals::kFatalSet);
  sys::call(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
  sys::call(SYS_prctl, PR_SET_NAME, "segvcatch");
  if (const long parent = sys::call(SYS_getppid); parent > 0 && parent != parent_) return 1;
  sys::call(SYS_umask, 077);
  descriptors::close_from(0, kept_descriptor_);
  descriptors::lift_limits();
  work_(argument_);
  finished_ = true;
  return 0;
}

void Collector::watch(const std::atomic<uint32_t>& state, const Budget& budget) const {
  constexpr Microseconds kPause = 20 * kMillisecond;
  uint32_t beats = clock::heartbeats;
  Deadline next_beat = budget.end.at_most(budget.capture);
  while (state == kWorking && next_beat.left() > 0) {
    clock::sleep_while(state, kWorking, kPause);
    if (clock::heartbeats == beats) continue;
    beats = clock::heartbeats;
    next_beat = budget.end.at_most(budget.capture);
  }
}

Collector::Result Collector::run(const Event& event, const Budget& budget, int kept_descriptor, void (*work)(void*),
                                 void* argument) {
  // Valgrind ends the program at a clone that it cannot emulate.
  if (facts.under_valgrind) return {Outcome::kNotStarted, -EINVAL, 0};
  if (runs_ == kMaxRuns) return {Outcome::kNotStarted, -EAGAIN, 0};
  std::atomic<uint32_t>& state = states_[runs_++];
  state = kWorking;
  parent_ = event.pid;
  kept_descriptor_ = kept_descriptor;
  work_ = work;
  argument_ = argument;
  finished_ = false;

  // It must start with signals blocked, since it has the program's handlers. SIGSYS may be seccomp's answer to clone.
  guard::adopt_this_thread();
  const sys::SignalSet mask = sys::change_mask(SIG_BLOCK, ~sys::signal_bit(SIGSYS));
  // No exit signal, so that the program's wait() never sees it. CLONE_UNTRACED keeps a debugger from taking it
  // for a thread.
  const long child = arch::clone([](void* self) { return static_cast<Collector*>(self)->main(); }, this,
                                 stack_ + sizeof stack_, CLONE_VM | CLONE_UNTRACED | CLONE_CHILD_CLEARTID, &state);
  sys::change_mask(SIG_SETMASK, mask);
  if (child < 0) return {Outcome::kNotStarted, child, 0};

  watch(state, budget);
  const bool hung = state == kWorking;
  if (hung) sys::call(SYS_kill, child, SIGKILL);
  // A collector that is not reaped would be left to the container's first process, as a zombie.
  const int status = reap(child, hung ? Deadline::after(budget.capture / 20) : budget.end.at_most(budget.capture));
  pid_ = 0;
  if (finished_) return {Outcome::kDone, 0, 0};
  return {hung ? Outcome::kHung : Outcome::kDied, 0, status > 0 && WIFSIGNALED(status) ? WTERMSIG(status) : 0};
}

void Collector::cancel(Deadline deadline) {
  cancelled_ = true;
  const pid_t child = pid_;
  if (child == 0) return;
  sys::call(SYS_kill, child, SIGKILL);
  reap(child, deadline);
}

}  // namespace segvcatch
