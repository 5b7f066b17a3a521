// Finds the process's other threads, stops them, reads their registers and resumes them.
#pragma once

#include "capture/event.h"
#include "capture/threads/parking.h"
#include "safe/arch.h"

namespace segvcatch {

struct StopMethod {
  bool by_ptrace;  // only a collector can
  int signal;      // for the threads that ptrace does not stop; its handler parks. 0 for none
  // A handler ends a thread's sleep or poll early, even with SA_RESTART. With this set, only running threads get the
  // signal, and the others are read where they sleep.
  bool spares_sleepers;
  // Whether the thread is in a call that any stop would disturb, and so is read where it sleeps. It may be null.
  bool (*spares)(const Event& event, pid_t thread);
};

// What was read of a thread that has run on since, or what a core holds of it.
struct CopiedThread {
  pid_t id;
  Registers registers;
  View stopped_by;
  bool is_spared;
  bool has_woken;
};

class StoppedThreads {
 public:
  enum class StopState : uint8_t { kNone, kSpared, kAskedByTrace, kAskedBySignal, kTraced, kParked, kExited };

  struct Thread {
    pid_t id;
    StopState state;
    uint8_t arriving_signal;  // that a traced thread was about to receive
    uint32_t sleeps;          // how often a spared thread had gone to sleep when it was found
    uint64_t context;         // of a parked thread
    const CopiedThread* copy = nullptr;

    bool is_traced() const { return state == StopState::kTraced || state == StopState::kAskedByTrace; }
  };

  // Forgets the threads of any earlier call. `event` and `parking` must stay in place.
  void stop(const Event& event, Parking& parking, StopMethod method, Deadline deadline);
  // Puts these in place of the threads. They are sorted by id, and must stay in place.
  void use_copies(const Event& event, const CopiedThread* copies, size_t count);
  // Lets them run on as if nothing had happened. It may be called twice.
  void resume();
  // A ptrace stop ends when the tracer exits. After this, each traced thread then goes straight into the handler of
  // the method's signal, without running an instruction of its own.
  void park_when_released();

  // Whether there are threads to stop, and the kernel let none of them be traced.
  bool was_ptrace_refused() const;

  // Sorted by id, and without the event's caller and the sensor.
  const Thread* begin() const { return threads_.begin(); }
  const Thread* end() const { return threads_.end(); }
  size_t size() const { return threads_.size(); }

  const Thread* find(pid_t id) const;
  bool has_exited(const Thread& thread) const;
  // Returns how they were obtained: "ptrace", "signal", "proc", "core" or "none".
  View read_registers(const Thread& thread, Registers& registers) const;
  // Whether a spared thread has woken since it was found, so that what was read of it may not fit together.
  bool has_woken(pid_t id) const;
  void add_kernel_name(pid_t thread, Text& name) const;

 private:
  size_t index_of(pid_t id, size_t among_first) const;  // `among_first` if it is not there
  Thread ask_to_stop(pid_t id) const;
  bool stop_new_threads(Deadline deadline);
  bool has_answered(Thread& thread) const;
  bool all_have_answered();

  const Event* event_;
  Parking* parking_;
  StopMethod method_;
  List<Thread, 1 << 16> threads_;  // twice what the kernel's default limit on mappings allows
};

}  // namespace segvcatch
