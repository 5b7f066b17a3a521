// The policy of every dump but a crash's: stop the threads only while they are read, write the dump, and go on. The
// process may be healthy, so nothing of it may be changed: no limit, descriptor or signal action. All of this may be
// used in a signal handler.
#pragma once

#include "capture/event.h"
#include "safe/settings.h"
#include "safe/sys.h"

namespace segvcatch::snapshot {

struct Result {
  char path[kMaxPath];  // empty if no dump was written
  char problem[512];
  size_t bytes;

  bool is_saved() const { return path[0] != '\0'; }
};

// On a thread that is taking a snapshot, SIGTERM could get no dump of its own, and would kill the one under way.
class SigtermBlocked {
 public:
  SigtermBlocked() : was_blocked_((sys::change_mask(SIG_BLOCK, kSignal) & kSignal) != 0) {}
  SigtermBlocked(const SigtermBlocked&) = delete;
  SigtermBlocked& operator=(const SigtermBlocked&) = delete;
  ~SigtermBlocked() {
    if (!was_blocked_) sys::change_mask(SIG_UNBLOCK, kSignal);
  }

 private:
  static constexpr sys::SignalSet kSignal = sys::signal_bit(SIGTERM);
  bool was_blocked_;
};

// `event` has its kind and what belongs to that. With a `context`, the dump is about the calling thread; without,
// about the main thread. Threads that call at the same time take turns.
void take(Event& event, Microseconds timeout, Result& result);

// For a crash, which needs the capture's readers: ends a snapshot that is under way.
void cancel(Deadline deadline);

}  // namespace segvcatch::snapshot
