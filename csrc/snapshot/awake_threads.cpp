#include "snapshot/awake_threads.h"

#include "capture/threads/system_calls.h"
#include "safe/memory.h"
#include "sampling/status.h"

namespace segvcatch::snapshot {
namespace {

using StopState = StoppedThreads::StopState;
using Thread = StoppedThreads::Thread;

// A job that works has moved more recently than this, and is stopped only once.
constexpr Microseconds kLeastStall = kSecond;

bool is_stopping(const Thread& thread) {
  return thread.state == StopState::kAskedByTrace || thread.state == StopState::kAskedBySignal;
}

}  // namespace

bool is_worth_stopping_again(const Capture& capture) {
  using watch::status;
  const Event& event = capture.event;
  if (!status.is_watching(event.pid)) return false;
  const Microseconds stalled = status.stall.stalled_at(event.began);
  const Microseconds used = clock::cpu_time_of_process(event.pid) - status.cpu_time_at_progress;
  const bool is_stall =
      event.kind == EventKind::kHang || (event.kind == EventKind::kSnapshot && stalled >= kLeastStall);
  return is_stall && 2 * used < stalled;
}

bool has_awake_thread(const Capture& capture) {
  const StoppedThreads& threads = capture.workspace.threads;
  if (std::any_of(threads.begin(), threads.end(), is_stopping) || !memory::open(!capture.avoids_vm_read)) return false;
  const bool has_one = std::any_of(threads.begin(), threads.end(), [&](const Thread& thread) {
    Registers registers = {};
    SystemCall call;
    threads.read_registers(thread, registers);
    return find_system_call(capture.event, thread.id, registers, call) == Activity::kRunning;
  });
  memory::close();
  return has_one;
}

void wait_until_asleep(const Capture& capture, Deadline deadline) {
  const StoppedThreads& threads = capture.workspace.threads;
  const auto is_awaited = [&](const Thread& thread) {
    return !deadline.passed() && tasks::status_of(capture.event, thread.id).state == 'R';
  };
  wait_until(deadline, [&] { return std::none_of(threads.begin(), threads.end(), is_awaited); });
}

}  // namespace segvcatch::snapshot
