#include "watch/sensor.h"

#include <pthread.h>
#include <sys/prctl.h>

#include "capture/collector.h"
#include "capture/descriptors.h"
#include "cpython/process_group.h"
#include "safe/crc32.h"
#include "safe/facts.h"
#include "safe/mapping.h"
#include "safe/random.h"
#include "safe/signals.h"
#include "sampling/proxy.h"
#include "sampling/status.h"
#include "snapshot/scratch.h"
#include "watch/readers.h"
#include "watch/rounds.h"

namespace segvcatch::sensor {
namespace {

using watch::status;
using Kind = Ending::Kind;

constexpr size_t kStackBytes = 2 * Collector::kStackBytes;
constexpr Microseconds kDelayInForkedChild = 20 * kMillisecond;
// For the sensor to finish a round. A snapshot of thousands of threads takes longer, and is then not awaited.
constexpr Microseconds kTimeToAnswer = 3 * kSecond;
constexpr Microseconds kTimeForRecorder = 2 * kSecond;

// The proxy of a forked child waits before it starts the sensor's thread, and for good once the child is on its way
// out.
enum Phase : uint8_t { kOff, kDelayed, kHeld, kStarting, kRunning, kStopping, kDying };

std::atomic<uint32_t> phase;
std::atomic<uint32_t> wakeups;
std::atomic<pthread_t> to_join;  // the sensor's thread, once it is about to end
std::atomic<bool> has_own_table;
Rounds* rounds;  // mapped for this process alone
pid_t rounds_process;
uint32_t folder_checksum;
recorder::Socket handed_over;  // in the program's table, until the sensor has it in its own
Claim changing;                // the right to start or stop the threads

// Another thread's news, one at a time.
struct {
  Claim claim;
  Ending ending;
  std::atomic<uint32_t> asked, answered;
  std::atomic<Microseconds> deadline;
} mailbox;

bool is_watching() { return status.is_watching(sys::pid()); }

void change_phase(Phase next) {
  phase = next;
  clock::wake_sleepers(phase);
}

bool change_phase(Phase expected, Phase next) {
  uint32_t current = expected;
  if (!phase.compare_exchange_strong(current, next)) return false;
  clock::wake_sleepers(phase);
  return true;
}

void wake() {
  ++wakeups;
  clock::wake_sleepers(wakeups);
}

bool wait_while(Phase current, Deadline deadline) {
  while (phase == current && deadline.left() != 0) clock::sleep_while(phase, current, deadline.left());
  return phase != current;
}

// Returns whether the sensor's thread runs.
bool end_delay() {
  change_phase(kDelayed, kStarting);
  wait_while(kStarting, Deadline::after(kTimeToAnswer));
  return phase == kRunning;
}

bool prepare_rounds() {
  if (facts.token[0] == '\0')
    Text(facts.token, sizeof facts.token).digits(random_word(), 16, 16).digits(random_word(), 16, 16);
  if (std::exchange(rounds_process, sys::pid()) != sys::pid() || rounds == nullptr) rounds = map_zeroed<Rounds>();
  return rounds != nullptr;
}

void answer_mailbox() {
  const uint32_t asked = mailbox.asked;
  if (asked == mailbox.answered) return;
  rounds->announce(mailbox.ending, [](Deadline deadline) { mailbox.deadline = deadline.time + kSecond / 2; });
  mailbox.answered = asked;
  clock::wake_sleepers(mailbox.answered);
}

void* run(void* /*unused*/) {
  status.thread = sys::tid();
  sys::call(SYS_prctl, PR_SET_NAME, "segvcatch");
  const int kept = handed_over.is_open() ? handed_over.fd() : -1;
  with_readers([kept] { has_own_table = descriptors::take_own_table(kept); });  // guarded, for a seccomp filter
  change_phase(kRunning);
  while (phase == kRunning) {
    const uint32_t seen = wakeups;
    if (election::crashing_thread.is_held()) {
      clock::sleep_while(wakeups, seen, kSecond);
      continue;
    }
    answer_mailbox();
    const Microseconds pause = rounds->run_round();
    if (!has_own_table) handed_over = rounds->link().socket();
    if (rounds->is_alone()) {
      rounds->announce({Kind::kExit, 0, {}, 0, nullptr, {}}, [](Deadline) {});
      status.process = 0;
      break;
    }
    clock::sleep_while(wakeups, seen, pause);
  }
  if (phase == kDying) sys::call(SYS_exit, 0);  // a stopped thread may hold libc's locks
  rounds->link().socket().close();
  to_join = pthread_self();
  watch::proxy::dismiss();
  return nullptr;
}

// Returns its id, or 0.
pid_t start_thread(void* (*routine)(void*)) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  // It takes none of the program's signals. The extension's own calls reach libc, and not the hooks.
  sigset_t all;
  sigfillset(&all);
  const sys::SignalSet earlier = sys::change_mask(SIG_BLOCK, signals::bits_of(all));
  pthread_t thread = {};
  clockid_t cpu_clock = 0;
  const bool has_started = pthread_create(&thread, &attributes, routine, nullptr) == 0;
  // A snapshot must know the id before the thread has run.
  const pid_t id = has_started && pthread_getcpuclockid(thread, &cpu_clock) == 0 ? clock::task_of(cpu_clock) : 0;
  sys::change_mask(SIG_SETMASK, earlier);
  pthread_attr_destroy(&attributes);
  return id;
}

void start_sensor_thread() {
  const pid_t thread = prepare_rounds() ? start_thread(run) : 0;
  thread != 0 ? static_cast<void>(status.thread = thread) : watch::proxy::dismiss();
}

// It ends second. The last thread of a process calls exit(), which flushes the program's streams.
void* run_proxy(void* /*unused*/) {
  pthread_detach(pthread_self());
  sys::call(SYS_prctl, PR_SET_NAME, "segvcatch");
  watch::proxy::serve();
  if (to_join != 0) pthread_join(to_join, nullptr);
  change_phase(kOff);
  return nullptr;
}

void* run_proxy_of_forked_child(void* /*unused*/) {
  wait_while(kDelayed, Deadline::after(kDelayInForkedChild));
  while (!change_phase(kDelayed, kStarting) && phase != kStarting) wait_while(kHeld, Deadline::after(kSecond));
  start_sensor_thread();
  return run_proxy(nullptr);
}

bool start_proxy(void* (*routine)(void*), Phase first) {
  to_join = 0;
  status.thread = 0;
  watch::proxy::reset();
  phase = first;
  status.proxy = start_thread(routine);
  if (status.proxy == 0) phase = kOff;
  return status.proxy != 0;
}

// The calling thread has connected, and the sensor takes that over.
bool start_threads() {
  handed_over = rounds->link().socket();
  if (start_proxy(run_proxy, kStarting)) start_sensor_thread();
  if (!wait_while(kStarting, Deadline::after(kTimeToAnswer)) || phase == kRunning) {
    if (has_own_table) handed_over.close();
    return true;
  }
  rounds->link().close();  // the recorder finds the process alive, and takes it to have left
  status.process = 0;
  return false;
}

// The kernel counts a thread for a moment after it has returned.
bool is_gone(pid_t thread) { return sys::call(SYS_tgkill, sys::pid(), thread, 0) != 0; }

bool stop_threads() {
  const pid_t threads[] = {status.thread, status.proxy};
  if (change_phase(kRunning, kStopping)) wake();
  const Deadline deadline = Deadline::after(kTimeToAnswer + settings::current().timeout);
  return wait_while(kStopping, deadline) &&
         wait_until(deadline, [&] { return std::all_of(std::begin(threads), std::end(threads), is_gone); });
}

void reset_status(watch::Role role) {
  facts.token[0] = '\0';
  status.role = role;
  status.is_idle = status.is_serving = status.has_recorder = status.has_ancestors = status.has_measured = false;
  status.stall.restart(clock::now());
  mailbox.answered = mailbox.asked.load();
  Rounds::has_sent_dump = false;
  status.process = sys::pid();
}

bool take(Claim& claim) {
  Claim::Result result = {};
  wait_until(Deadline::after(kTimeToAnswer), [&] { return (result = claim.take()) != Claim::Result::kAnothers; });
  return result == Claim::Result::kTaken;
}

}  // namespace

bool start() {
  const uint32_t checksum = crc32(settings::current().folder.all(), 0);
  if (std::exchange(folder_checksum, checksum) != checksum) stop();
  if (is_watching()) return true;
  reset_status(watch::Role::kUnknown);
  if (!prepare_rounds()) {
    status.process = 0;
    return false;
  }
  // The program may use up its address space before the sensor's first round.
  if (const Turn turn(Deadline::after(kTimeToAnswer)); turn) Scratch::get();
  rounds->link().connect(true);
  return start_threads();
}

void note_rank() {
  if (is_watching() && !status.rank().is_known()) with_readers([] { status.group_rank = cpython::group_rank(); });
}

void start_in_forked_child() {
  status.inherited_rank = status.rank();
  // Until the recorder says otherwise, it counts as any worker of a pool does.
  reset_status(status.process == facts.fork.parent ? watch::Role::kChild : watch::Role::kUnknown);
  if (!start_proxy(run_proxy_of_forked_child, kDelayed)) status.process = 0;
}

void stop() {
  if (!is_watching() || !take(changing)) return;
  end_delay();
  announce({Kind::kLeft, 0, {}, 0, nullptr, {}});
  if (stop_threads() && rounds != nullptr) sys::call(SYS_munmap, rounds, sizeof *rounds);
  rounds = nullptr;
  status.process = 0;
  changing.release();
}

bool step_aside() {
  if (!is_watching() || status.is_own_thread(sys::pid(), sys::tid()) || !take(changing)) return false;
  // The recorder's address may be out of reach after the change, so the next connection is made now.
  recorder::Socket next = {};
  if (end_delay()) {
    if (!status.has_recorder) find_recorder();
    if (next.connect("sensor") != 0) announce({Kind::kExec, 0, {}, 0, nullptr, {}});
    if (stop_threads()) {
      rounds->link().adopt(next);
      return true;
    }
  }
  next.close();
  changing.release();
  return false;
}

void come_back() {
  const bool is_connected = rounds->link().socket().is_open();
  if (start_threads() && !is_connected) announce({Kind::kExecFailed, 0, {}, 0, nullptr, {}});
  changing.release();
}

void after_fork() {
  if (!has_own_table) handed_over.close();
  handed_over.forget();
}

uint32_t count_threads() { return is_watching() ? (status.thread != 0 ? 1 : 0) + (phase != kOff ? 1 : 0) : 0; }

bool find_recorder() {
  return is_watching() && end_delay() &&
         wait_until(Deadline::after(kTimeForRecorder),
                    [] { return status.has_recorder || rounds->link().has_given_up(); }) &&
         status.has_recorder;
}

void send_state_soon() {
  if (!is_watching()) return;
  Rounds::wants_state = true;
  wake();
}

void end_before_death() {
  constexpr Microseconds kTimeToExit = 50 * kMillisecond;
  if (!is_watching() || !change_phase(kRunning, kDying)) return;
  wake();
  wait_until(Deadline::after(kTimeToExit), [] { return is_gone(status.thread); });
}

void announce(const Ending& ending) {
  if (!is_watching() || sys::tid() == status.thread) return;
  const bool is_routine = ending.kind != Kind::kSignal && ending.status == 0;
  if (ending.kind == Kind::kExecFailed && change_phase(kHeld, kDelayed)) return;
  if (ending.kind == Kind::kExitCall && is_routine && status.role == watch::Role::kChild) return;
  // Nobody has heard of a child that is still waiting to start.
  if (uint32_t delayed = kDelayed; is_routine && ending.kind != Kind::kExitCall) {
    if (phase.compare_exchange_strong(delayed, kHeld)) return;
  }
  if (!end_delay()) return;
  const sys::SignalSet mask = sys::change_mask(SIG_BLOCK, signals::kEndingSet);
  if (take(mailbox.claim)) {
    mailbox.ending = ending;
    mailbox.deadline = clock::now() + kTimeToAnswer;
    const uint32_t answered = mailbox.answered;
    mailbox.asked = answered + 1;
    wake();
    while (mailbox.answered == answered && clock::now() < mailbox.deadline)
      clock::sleep_while(mailbox.answered, answered, kSecond / 10);
    mailbox.claim.release();
  }
  // A process that has said that it exits must not then die of a signal.
  if (ending.kind != Kind::kExit) sys::change_mask(SIG_SETMASK, mask);
}

}  // namespace segvcatch::sensor
