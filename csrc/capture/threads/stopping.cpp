#include "capture/threads/stopping.h"

#include <sys/ptrace.h>
#include <sys/wait.h>

#include "capture/threads/tasks.h"
#include "safe/files.h"
#include "safe/soft_errors.h"
#include "sampling/status.h"

namespace segvcatch {
namespace {

using StopState = StoppedThreads::StopState;
using Thread = StoppedThreads::Thread;

// Each round stops the threads that the last round's had just started.
constexpr int kMaxRounds = 64;
// Older headers lack these two.
constexpr int kSetSignalMask = 0x420b;  // PTRACE_SETSIGMASK
constexpr int kEventStop = 128;         // PTRACE_EVENT_STOP

// Nothing here takes a stop's status with wait. That would drop an arriving signal if the collector then died.
void poll_traced(Thread& thread) {
  siginfo_t info = {};
  if (sys::call(SYS_ptrace, PTRACE_GETSIGINFO, thread.id, 0, &info) == 0) {
    thread.state = StopState::kTraced;
    thread.arriving_signal = static_cast<uint8_t>(info.si_code >> 8 == kEventStop ? 0 : info.si_signo);
  } else if (sys::call(SYS_waitid, P_PID, thread.id, &info, WEXITED | WNOHANG | WNOWAIT | __WALL, 0) == 0 &&
             info.si_pid != 0 && info.si_code != CLD_TRAPPED) {
    thread.state = StopState::kExited;
  }
}

}  // namespace

size_t StoppedThreads::index_of(pid_t id, size_t among_first) const {
  const Thread* last = begin() + among_first;
  const Thread* found = std::partition_point(begin(), last, [id](const Thread& thread) { return thread.id < id; });
  return found != last && found->id == id ? found - begin() : among_first;
}

const Thread* StoppedThreads::find(pid_t id) const {
  const size_t index = index_of(id, size());
  return index != size() ? begin() + index : nullptr;
}

Thread StoppedThreads::ask_to_stop(pid_t id) const {
  if (method_.spares != nullptr && method_.spares(*event_, id)) {
    return {id, StopState::kSpared, 0, tasks::status_of(*event_, id).sleeps, 0};
  }
  if (method_.by_ptrace && sys::call(SYS_ptrace, PTRACE_SEIZE, id, 0, 0) == 0 &&
      sys::call(SYS_ptrace, PTRACE_INTERRUPT, id, 0, 0) == 0) {
    return {id, StopState::kAskedByTrace, 0, 0, 0};
  }
  // A main thread that called pthread_exit stays listed.
  const bool needs_status = id == event_->pid || method_.spares_sleepers;
  const tasks::Status status = needs_status ? tasks::status_of(*event_, id) : tasks::Status{};
  if (status.state == 'Z') return {id, StopState::kExited, 0, 0, 0};
  const bool may_signal =
      method_.signal != 0 &&
      (!method_.spares_sleepers || (status.state == 'R' && (status.blocked & sys::signal_bit(method_.signal)) == 0));
  const bool is_asked = may_signal && sys::call(SYS_tgkill, event_->pid, id, method_.signal) == 0;
  return {id, is_asked ? StopState::kAskedBySignal : StopState::kNone, 0, status.sleeps, 0};
}

// Returns whether there were any.
bool StoppedThreads::stop_new_threads(Deadline deadline) {
  const size_t known = threads_.size();
  const auto visit = [&](pid_t id) {
    if (id == event_->caller || watch::status.is_own_thread(event_->pid, id) || index_of(id, known) != known) return;
    if (threads_.full()) return soft_errors::add("threads", "there are too many threads to list them all");
    threads_.add(ask_to_stop(id));
    clock::beat();
  };
  if (!event_->has_own_proc() || !files::for_each_numbered_entry(files::ProcPath(event_->pid, "task").c_str(), visit)) {
    soft_errors::add("threads", "/proc does not list the threads, so some may be missing");
    if (threads_.size() == known) tasks::probe_ids(*event_, deadline, visit);
  }
  std::sort(threads_.begin(), threads_.end(), [](const Thread& a, const Thread& b) { return a.id < b.id; });
  return threads_.size() > known;
}

bool StoppedThreads::has_answered(Thread& thread) const {
  if (thread.state == StopState::kAskedByTrace) poll_traced(thread);
  if (thread.state == StopState::kAskedBySignal && tasks::is_gone(*event_, thread.id))
    thread.state = StopState::kExited;
  return thread.state != StopState::kAskedByTrace && thread.state != StopState::kAskedBySignal;
}

bool StoppedThreads::all_have_answered() {
  parking_->for_each(event_->pid, [this](pid_t id, uint64_t context) {
    const size_t index = index_of(id, size());
    if (index == size()) return;
    threads_[index].context = context;
    if (!threads_[index].is_traced()) threads_[index].state = StopState::kParked;
  });
  bool all = true;
  for (Thread& thread : threads_) all &= has_answered(thread);
  return all;
}

void StoppedThreads::stop(const Event& event, Parking& parking, StopMethod method, Deadline deadline) {
  event_ = &event;
  parking_ = &parking;
  method_ = method;
  threads_.clear();
  for (int round = 0; round < kMaxRounds && stop_new_threads(deadline); ++round) {
    wait_until(deadline, [this] { return all_have_answered(); });
  }
}

void StoppedThreads::use_copies(const Event& event, const CopiedThread* copies, size_t count) {
  event_ = &event;
  threads_.clear();
  for (const CopiedThread* copy = copies; copy != copies + count; ++copy)
    threads_.add({copy->id, copy->is_spared ? StopState::kSpared : StopState::kNone, 0, 0, 0, copy});
}

void StoppedThreads::resume() {
  parking_->close();
  for (Thread& thread : threads_) {
    // One that has not stopped yet cannot be detached. The kernel lets go of it when the collector exits.
    if (thread.state == StopState::kAskedByTrace) poll_traced(thread);
    if (thread.state == StopState::kTraced) sys::call(SYS_ptrace, PTRACE_DETACH, thread.id, 0, thread.arriving_signal);
    if (thread.state == StopState::kTraced || thread.state == StopState::kParked)
      thread = {thread.id, StopState::kNone, 0, 0, 0};
  }
}

void StoppedThreads::park_when_released() {
  const sys::SignalSet all_others = ~sys::signal_bit(method_.signal);
  for (const Thread& thread : threads_) {
    if (!thread.is_traced() || thread.context != 0) continue;
    sys::call(SYS_ptrace, kSetSignalMask, thread.id, sizeof all_others, &all_others);
    sys::call(SYS_tgkill, event_->pid, thread.id, method_.signal);
  }
}

bool StoppedThreads::was_ptrace_refused() const {
  return std::none_of(begin(), end(), [](const Thread& thread) { return thread.is_traced(); }) &&
         !std::all_of(begin(), end(), [this](auto& one) { return one.state == StopState::kSpared || has_exited(one); });
}

bool StoppedThreads::has_exited(const Thread& thread) const {
  if (thread.copy != nullptr) return false;
  return thread.state == StopState::kExited || (thread.state == StopState::kNone && tasks::is_gone(*event_, thread.id));
}

View StoppedThreads::read_registers(const Thread& thread, Registers& registers) const {
  if (thread.copy != nullptr) {
    registers = thread.copy->registers;
    return thread.copy->stopped_by;
  }
  // A thread that crashed too is shown at its fault, and not in our handler.
  if (thread.context != 0 && arch::read_context(thread.context, registers)) return "signal";
  if (thread.is_traced() && arch::read_traced(thread.id, registers)) return "ptrace";
  return tasks::read_registers(*event_, thread.id, registers) ? "proc" : "none";
}

bool StoppedThreads::has_woken(pid_t id) const {
  const Thread* thread = find(id);
  if (thread == nullptr || thread->copy != nullptr) return thread != nullptr && thread->copy->has_woken;
  if (method_.spares_sleepers ? thread->state == StopState::kParked : thread->state != StopState::kSpared) return false;
  const tasks::Status status = tasks::status_of(*event_, id);
  return status.state == 'R' || status.sleeps != thread->sleeps;
}

void StoppedThreads::add_kernel_name(pid_t thread, Text& name) const { tasks::add_name(*event_, thread, name); }

}  // namespace segvcatch
