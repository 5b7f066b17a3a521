#include "watch/watcher.h"

#include <pthread.h>
#include <sys/prctl.h>

#include "capture/election.h"
#include "safe/mapping.h"
#include "sampling/proxy.h"
#include "sampling/status.h"
#include "snapshot/live_report.h"
#include "watch/rounds.h"

namespace segvcatch::watcher {
namespace {

using watch::status;

constexpr size_t kStackBytes = 2 * Collector::kStackBytes;
// How long an ending process waits for its record to be removed. One that is left behind passes for a kill.
constexpr Microseconds kTimeToFinish = 3 * kSecond;
constexpr Microseconds kTimeToStepAside = 200 * kMillisecond;

enum class Order : uint8_t { kWatch, kFinish, kStepAside, kStop };

Rounds* rounds;  // mapped for this process alone
std::atomic<Order> order;
std::atomic<uint32_t> wakeups;
std::atomic<bool> ended_well;
std::atomic<bool> has_finished;
std::atomic<bool> is_running;
std::atomic<pthread_t> to_join;  // the watcher's thread, once it is about to end

enum class Slot : uint8_t { kEmpty, kFilling, kFull };
struct {
  std::atomic<Slot> state;
  snapshot::Result dump;
} to_report[2];  // an exception, and the SIGTERM that follows it

bool is_watching() { return status.is_watching(sys::pid()); }

void wake() {
  ++wakeups;
  clock::wake_sleepers(wakeups);
}

void give(Order next) {
  order = next;
  wake();
}

void run_reporters() {
  for (auto& slot : to_report) {
    if (slot.state != Slot::kFull) continue;
    rounds->report(slot.dump);
    slot.state = Slot::kEmpty;
  }
}

void finish_here() {
  rounds->finish(ended_well);
  run_reporters();
  has_finished = true;
}

void* run(void* /*unused*/) {
  status.thread = sys::tid();
  Rounds::enter_thread();
  for (;;) {
    const uint32_t seen = wakeups;
    Order current = order;
    Microseconds pause = kSecond;
    if (current == Order::kWatch) {
      run_reporters();
      pause = rounds->run_round();
      if (rounds->is_alone()) current = Order::kStop;
    }
    if (current == Order::kFinish || current == Order::kStop) finish_here();
    if (current == Order::kStop) status.process = 0;
    // `start` may have taken the order back.
    if (current == Order::kStop ||
        (current == Order::kStepAside && order.compare_exchange_strong(current, Order::kStop)))
      break;
    clock::sleep_while(wakeups, seen, pause);
  }
  to_join = pthread_self();
  watch::proxy::dismiss();
  return nullptr;
}

// It ends second. The last thread of a process calls exit(), which flushes the program's streams.
void* run_proxy(void* /*unused*/) {
  pthread_detach(pthread_self());
  sys::call(SYS_prctl, PR_SET_NAME, "segvcatch");
  watch::proxy::serve();
  if (to_join != 0) pthread_join(to_join, nullptr);
  is_running = false;
  return nullptr;
}

// Returns its id, or 0.
pid_t start_thread(void* (*routine)(void*)) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_t thread = {};
  clockid_t cpu_clock = 0;
  const bool has_started = pthread_create(&thread, &attributes, routine, nullptr) == 0;
  pthread_attr_destroy(&attributes);
  // A snapshot must know the id before the thread has run.
  return has_started && pthread_getcpuclockid(thread, &cpu_clock) == 0 ? clock::task_of(cpu_clock) : 0;
}

bool start_threads() {
  // They take none of the program's signals. The extension's own calls reach libc, and not the hooks.
  sigset_t all;
  sigfillset(&all);
  const sys::SignalSet earlier = sys::change_mask(SIG_BLOCK, 0);
  pthread_sigmask(SIG_SETMASK, &all, nullptr);
  order = Order::kWatch;
  to_join = 0;
  watch::proxy::reset();
  status.proxy = start_thread(run_proxy);
  is_running = status.proxy != 0;
  status.thread = is_running ? start_thread(run) : 0;
  sys::change_mask(SIG_SETMASK, earlier);
  if (status.thread != 0) return true;
  watch::proxy::dismiss();
  wait_until(Deadline::after(kTimeToFinish), [] { return !is_running; });
  return false;
}

bool prepare_for_this_process() {
  static pid_t mapped_for;
  if (mapped_for != sys::pid()) {
    rounds = map_zeroed<Rounds>();
    if (rounds == nullptr) return false;
    mapped_for = sys::pid();
  }
  for (auto& slot : to_report) slot.state = Slot::kEmpty;
  rounds->start();
  status.process = sys::pid();
  return true;
}

}  // namespace

bool start() {
  if (is_watching()) {
    Order expected = Order::kStepAside;
    if (order.compare_exchange_strong(expected, Order::kWatch) || expected != Order::kStop) return true;
    // Its thread is on its way out, unless a disk holds it.
    if (!wait_until(Deadline::after(kTimeToFinish), [] { return !is_running; })) return false;
  }
  if (!is_watching() && !prepare_for_this_process()) return false;
  if (!start_threads()) status.process = 0;
  return is_watching();
}

void stop() {
  if (!is_watching()) return;
  ended_well = true;
  give(Order::kStop);
  wait_until(Deadline::after(kTimeToFinish), [] { return !is_running; });
}

void step_aside() {
  const auto threads = [] { return watch::stat_of(sys::pid()).threads; };
  Order expected = Order::kWatch;
  if (!is_watching() || threads() != 1 + watch::kOwnThreads) return;
  if (!order.compare_exchange_strong(expected, Order::kStepAside)) return;
  wake();
  wait_until(Deadline::after(kTimeToStepAside), [&] { return threads() == 1; });
}

bool has_stepped_aside() { return is_watching() && !is_running; }

bool has_thread() { return is_watching() && is_running; }

void finish(bool succeeded) {
  if (has_stepped_aside()) Record::remove();
  if (!has_thread()) return;
  ended_well = succeeded;
  has_finished = false;
  if (status.is_own_thread(sys::pid(), sys::tid())) return finish_here();  // the other one waits
  give(Order::kFinish);
  const auto has_reports = [] {
    return rounds->is_reporting() || std::any_of(std::begin(to_report), std::end(to_report),
                                                 [](auto& slot) { return slot.state == Slot::kFull; });
  };
  wait_until(Deadline::after(settings::current().timeout), [&] { return has_finished || !has_reports(); });
  wait_until(Deadline::after(kTimeToFinish), [] { return has_finished.load(); });
}

void carry_on() {
  if (has_thread()) give(Order::kWatch);
}

void report_soon(const snapshot::Result& dump) {
  for (auto& slot : to_report) {
    Slot expected = Slot::kEmpty;
    if (!slot.state.compare_exchange_strong(expected, Slot::kFilling)) continue;
    slot.dump = dump;
    slot.state = Slot::kFull;
    return wake();
  }
}

}  // namespace segvcatch::watcher
