// The collector: a process that shares our memory and does an event's work. Unlike a thread, it can trace our
// threads, has descriptors and limits of its own, and can be killed when it hangs. Unlike a fork, it starts in a time
// that does not grow with the heap.
#pragma once

#include <atomic>

#include "capture/event.h"

namespace segvcatch {

class Collector {
 public:
  // The deepest call holds a libunwind cursor and a few paths.
  static constexpr size_t kStackBytes = 512 << 10;
  static constexpr size_t kFaultStackBytes = 64 << 10;
  // How often `run` may be called for one event: once for each folder, and for a few other kinds of failure.
  static constexpr size_t kMaxRuns = 8;

  enum class Outcome : uint8_t { kDone, kNotStarted, kDied, kHung };

  struct Result {
    Outcome outcome;
    long error;  // why it did not start
    int signal;  // of which it died, or 0
  };

  // Calls `work(argument)` in a collector, under safe/guard.h, and returns when that is gone. It is killed at
  // `budget.end`, or when it has shown no heartbeat for the capture's share of the time. It keeps none of the
  // program's descriptors but `kept_descriptor`.
  Result run(const Event& event, const Budget& budget, int kept_descriptor, void (*work)(void*), void* argument);

  // For another thread: kills the collector, makes later ones end before they begin, and waits until it is gone.
  void cancel(Deadline deadline);

  void reset();

 private:
  int main();
  void watch(const std::atomic<uint32_t>& state, const Budget& budget) const;

  pid_t parent_;
  int kept_descriptor_;
  void (*work_)(void*);
  void* argument_;
  std::atomic<pid_t> pid_;
  std::atomic<bool> cancelled_;
  std::atomic<bool> finished_;
  // The kernel clears a word when its collector dies. One that is stuck in a driver dies late, so each has its own.
  std::atomic<uint32_t> states_[kMaxRuns];
  size_t runs_;
  alignas(16) char stack_[kStackBytes];
  alignas(16) char fault_stack_[kFaultStackBytes];
};

}  // namespace segvcatch
