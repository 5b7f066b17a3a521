#include "watch/termination.h"

#include "capture/election.h"
#include "safe/memory.h"
#include "safe/signals.h"
#include "sampling/status.h"
#include "watch/watcher.h"

namespace segvcatch::termination {
namespace {

using watch::status;

// A checkpoint on preemption waits for the dump, so a folder that hangs may cost it no more than this.
constexpr Microseconds kLongestDump = 4 * kSecond;
constexpr Microseconds kLongStall = 5 * kSecond;
// Launchers and schedulers repeat the signal, and each may send its own.
constexpr Microseconds kBetweenDumps = 10 * kSecond;

Claim dying;
Claim dumping;
snapshot::Result result = {};
pid_t dumped_process;
Microseconds dumped_time;

bool has_long_stood_still() { return clock::now() - watch::progress().last() >= kLongStall; }

// As when a pool ends its workers.
bool is_routine(const siginfo_t& info) {
  const bool is_stuck = has_long_stood_still() && !status.is_idle;
  return info.si_pid == sys::call(SYS_getppid) && status.role == watch::Notice::Role::kChild && !is_stuck;
}

void dump(const siginfo_t& info, void* context, bool has_handler) {
  const pid_t pid = sys::pid();
  if (!status.is_watching(pid) || is_routine(info)) return;
  if (has_long_stood_still()) status.sigterm_in_stall = clock::now();
  if (dumping.take() != Claim::Result::kTaken) {
    wait_until(Deadline::after(kLongestDump), [] { return !dumping.is_held() || dumping.is_ours(); });
    return;
  }
  if (dumped_process != pid || clock::now() - dumped_time > kBetweenDumps) {
    Event event = {};
    event.kind = EventKind::kTerminated;
    event.context = status.is_own_thread(pid, sys::tid()) ? 0 : memory::address_of(context);
    event.termination = {info.si_pid, info.si_uid, has_handler};
    const Settings& settings = settings::current();
    snapshot::take(event, std::min(settings.timeout, kLongestDump), result);
    if (settings.uploads) watcher::report_soon(result);
    dumped_process = pid;
    dumped_time = clock::now();
  }
  dumping.release();
}

}  // namespace

void on_default(int signal, siginfo_t* info, void* context) {
  // The kernel drops a signal to a container's first process that has no handler.
  const bool survives = sys::pid() == 1;
  if (!survives) dying.take();
  before_handler(0, info, context);
  if (survives) return;
  watcher::finish(false);
  election::wait_if_crashing();
  signals::set_default(signal);
  sys::call(SYS_tgkill, sys::pid(), sys::tid(), signal);
  sys::change_mask(SIG_UNBLOCK, sys::signal_bit(signal));
}

void before_handler(int signal, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  dump(*info, context, signal != 0);
  errno = saved_errno;
}

void wait_if_dying() {
  if (dying.is_held() && !dying.is_ours())
    Deadline::after(settings::current().timeout + 2 * kLongestDump).sleep_until();
}

}  // namespace segvcatch::termination
