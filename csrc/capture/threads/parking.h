// Where threads wait inside a signal handler and offer their registers, when ptrace does not hold them.
#pragma once

#include <sys/types.h>

#include <atomic>

#include "safe/clock.h"

namespace segvcatch {

// It must be static, since a signal can reach its thread after the event is over. It starts open.
class Parking {
 public:
  // For a signal handler. Returns when the parking is closed, or at the deadline.
  void park(uint64_t context, Deadline deadline);

  void open();
  void close();

  // Calls `visit(id, context)` for each thread of `process` that is parked.
  template <typename Visit>
  void for_each(pid_t process, Visit visit) const {
    for (size_t i = 0; i < std::min(count_.load(), std::size(places_)); ++i) {
      const Place& place = places_[i];
      // A forked child inherits the places, and a vfork child shares them.
      if (place.round == round_ + 1 && place.process == process) visit(place.thread, place.context);
    }
  }

 private:
  struct Place {
    std::atomic<uint32_t> round;  // plus one; set last
    pid_t process;
    pid_t thread;
    uint64_t context;
  };

  std::atomic<uint32_t> round_;  // even while open
  std::atomic<size_t> count_;
  Place places_[1 << 15];  // as many threads as the kernel's default limit on mappings allows
};

}  // namespace segvcatch
