#include "watch/termination.h"

#include "capture/election.h"
#include "safe/memory.h"
#include "safe/signals.h"
#include "sampling/status.h"
#include "snapshot/snapshot.h"
#include "watch/rounds.h"
#include "watch/sensor.h"

namespace segvcatch::termination {
namespace {

using watch::status;

// A checkpoint on preemption waits for the dump, which may cost it no more than this.
constexpr Microseconds kLongestDump = 4 * kSecond;
constexpr Microseconds kLongStall = 5 * kSecond;
constexpr Microseconds kStallForCtrlC = 2 * kSecond;
// Launchers and schedulers repeat the signal, and each may send its own.
constexpr Microseconds kBetweenDumps = 10 * kSecond;
// A handler may only pass the signal on to the default action, as a DataLoader worker's does.
constexpr Microseconds kTimeToRaiseAgain = 100 * kMillisecond;

Claim dying;
Claim dumping;
snapshot::Result result = {};
pid_t dumped_process;
Microseconds dumped_time;
Termination handled;  // the last signal that went to a handler of the program's
pid_t handled_in;

Termination describe(int signal, const siginfo_t* info, bool has_handler) {
  // Otherwise the kernel raised it, as for a terminal or a limit, and those fields hold something else.
  const bool is_sent =
      info != nullptr && (info->si_code == SI_USER || info->si_code == SI_QUEUE || info->si_code == SI_TKILL);
  // It marks these two as sent by the process that wrote.
  const bool is_from_write = is_sent && info->si_pid == sys::pid() && (signal == SIGPIPE || signal == SIGXFSZ);
  if (!is_sent || is_from_write) return {signal, 0, 0, has_handler};
  return {signal, info->si_pid, info->si_uid, has_handler};
}

// Of most processes that get such a signal, the state says enough. The recorder has the last word on what is kept.
bool wants_dump(const Termination& signal) {
  const Microseconds stalled = status.stalled();
  if (status.role == watch::Role::kChild) return !status.is_idle && stalled >= kLongStall;
  // Python sends itself SIGINT after an uncaught KeyboardInterrupt. Otherwise the dump also keeps the threads stopped.
  if (!signal.has_handler) return signal.signal != SIGINT || signal.sender != sys::pid();
  return !status.is_serving && (signal.signal != SIGINT || stalled >= kStallForCtrlC);
}

void dump(const Termination& signal, void* context) {
  const pid_t pid = sys::pid();
  if (dumping.take() != Claim::Result::kTaken) {
    wait_until(Deadline::after(kLongestDump), [] { return !dumping.is_held() || dumping.is_ours(); });
    if (signal.has_handler || dumping.take() != Claim::Result::kTaken) return;
  }
  const Microseconds pause = signal.has_handler ? kBetweenDumps : kTimeToRaiseAgain;
  if (dumped_process != pid || clock::now() - dumped_time > pause) {
    Event event = {};
    event.kind = EventKind::kTerminated;
    event.context = status.is_own_thread(pid, sys::tid()) ? 0 : memory::address_of(context);
    event.termination = signal;
    const auto destination =
        sensor::find_recorder() ? snapshot::Destination::kRecorder : snapshot::Destination::kFolder;
    snapshot::take(event, std::min(settings::current().timeout, kLongestDump), destination, result);
    Rounds::has_sent_dump = true;
    dumped_process = pid;
    dumped_time = clock::now();
  }
  dumping.release();
}

void record(const Termination& signal, void* context) {
  if (!status.is_watching(sys::pid())) return;
  if (status.stalled() >= kStallForCtrlC) status.signal_in_stall = clock::now();
  wants_dump(signal) ? dump(signal, context) : sensor::send_state_soon();
}

}  // namespace

void on_default(int signal, siginfo_t* info, void* context) {
  if (dying.take() == Claim::Result::kAnothers) wait_if_dying();
  const Termination facts = describe(signal, info, false);
  record(facts, context);
  // A handler often ends by sending the signal again, as Python does after Ctrl-C.
  const bool is_repeated = facts.sender == sys::pid() && handled.signal == signal && handled_in == sys::pid();
  sensor::announce({Ending::Kind::kSignal, 0, is_repeated ? handled : facts, 0, nullptr, {}});
  election::wait_if_crashing();
  sensor::end_before_death();
  signals::set_default(signal);
  sys::call(SYS_tgkill, sys::pid(), sys::tid(), signal);
  sys::change_mask(SIG_UNBLOCK, sys::signal_bit(signal));
}

void before_handler(int signal, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  handled = describe(signal, info, true);
  handled_in = sys::pid();
  record(describe(signal, info, true), context);
  errno = saved_errno;
}

void wait_if_dying() {
  if (dying.is_held() && !dying.is_ours())
    Deadline::after(settings::current().timeout + 2 * kLongestDump).sleep_until();
}

}  // namespace segvcatch::termination
