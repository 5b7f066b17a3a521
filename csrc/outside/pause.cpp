#include "outside/pause.h"

#include <unistd.h>

#include <vector>

#include "capture/threads/tasks.h"
#include "outside/process_memory.h"
#include "safe/maps.h"
#include "snapshot/awake_threads.h"

namespace segvcatch::outside {
namespace {

// Only a thread that has just entered a driver takes longer to stop than the scheduler does to reach it.
constexpr Microseconds kTimeToStop = 100 * kMillisecond;
// A page on a file system that hangs could hold up a read for ever. The alarm then ends this process.
constexpr unsigned kLongestPauseSeconds = 2;
constexpr uint64_t kMostStackBytes = 512 << 10;  // frames further out do not change within a capture
constexpr int kMostTries = 3;

Parking parking;  // unused, since no signal is sent
std::vector<CopiedThread> copies;

// The kernel makes these calls again after a stop. Others may fail with EINTR, or return with half of their work done.
bool survives_stop(uint64_t call) {
  constexpr uint64_t kRestarted[] = {
      SYS_futex, SYS_nanosleep, SYS_clock_nanosleep, SYS_ppoll,           SYS_pselect6,
      SYS_wait4, SYS_waitid,    SYS_rt_sigsuspend,   SYS_restart_syscall,
#if defined(__x86_64__)
      SYS_poll,  SYS_select,    SYS_pause,
#endif
  };
  return std::find(std::begin(kRestarted), std::end(kRestarted), call) != std::end(kRestarted);
}

// The file has "running", or -1 for a thread that sleeps on a page fault and could not stop, or the call's number.
bool is_left_asleep(const Event& event, pid_t thread) {
  TextBuffer<16> call;
  files::read_start(tasks::ThreadFile(event, thread, "syscall").c_str(), call);
  if (starts_with(call.view(), "-")) return tasks::status_of(event, thread).state == 'D';
  return is_digit(*call.c_str()) && !survives_stop(parse_number(call.view()));
}

void stop(Capture& capture) {
  capture.workspace.threads.stop(capture.event, parking, {true, 0, false, is_left_asleep},
                                 Deadline::after(kTimeToStop));
}

void copy_stack(uint64_t sp) {
  const Mapping* stack = maps::find(sp);
  const uint64_t size = stack != nullptr ? std::min(stack->end - sp, kMostStackBytes) : kMostStackBytes;
  if (sp != 0 && (stack == nullptr || !stack->is_device()))
    process_memory::keep({sp - arch::kRedZone, size + arch::kRedZone});
}

// Returns whether every thread has stayed still.
bool copy_once(Capture& capture) {
  StoppedThreads& threads = capture.workspace.threads;
  alarm(kLongestPauseSeconds);
  snapshot::stop_while_asleep(capture, [&] { stop(capture); });
  process_memory::start_keeping();
  memory::open(true);
  copies.clear();
  for (const StoppedThreads::Thread& thread : threads) {
    if (threads.has_exited(thread)) continue;
    const bool is_spared = thread.state == StoppedThreads::StopState::kSpared;
    CopiedThread& copy = copies.emplace_back(CopiedThread{thread.id, {}, {}, is_spared, false});
    copy.stopped_by = threads.read_registers(thread, copy.registers);
    copy_stack(copy.registers.sp());
  }
  capture.touch_python_state();
  for (CopiedThread& copy : copies) copy.has_woken = threads.has_woken(copy.id);
  threads.resume();
  alarm(0);
  process_memory::stop_keeping();
  return std::none_of(copies.begin(), copies.end(), [](const CopiedThread& copy) { return copy.has_woken; });
}

}  // namespace

void copy_threads(Capture& capture) {
  // The first search for a module's global is slow, and its result is kept.
  capture.touch_python_state();
  for (int tries = 1; !copy_once(capture) && tries < kMostTries;) ++tries;
  capture.workspace.threads.use_copies(capture.event, copies.data(), copies.size());
}

bool while_paused(Capture& capture, const std::function<void()>& read) {
  StoppedThreads& threads = capture.workspace.threads;
  alarm(kLongestPauseSeconds);
  stop(capture);
  read();
  threads.resume();
  alarm(0);
  return std::none_of(threads.begin(), threads.end(),
                      [](auto& thread) { return thread.state == StoppedThreads::StopState::kAskedByTrace; });
}

}  // namespace segvcatch::outside
