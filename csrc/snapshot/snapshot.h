// The policy of every dump but a crash's: stop the threads only while they are read, write the dump, and go on. The
// process may be healthy, so nothing of it may be changed: no limit, descriptor or signal action. All of this may be
// used in a signal handler.
#pragma once

#include "capture/event.h"
#include "safe/settings.h"

namespace segvcatch::snapshot {

struct Result {
  char path[kMaxPath];  // empty if no dump was written
  char problem[512];

  bool is_saved() const { return path[0] != '\0'; }
};

// Without a recorder that takes it, the dump goes to the folder in any case.
enum class Destination : uint8_t { kFolder, kRecorder };

// `event` has its kind and what belongs to that. With a `context`, the dump is about the calling thread; without,
// about the main thread. Threads that call at the same time take turns. After the process's last event, its other
// threads stay stopped.
void take(Event& event, Microseconds timeout, Destination destination, Result& result);

// For a crash, which needs the capture's readers: ends a snapshot that is under way.
void cancel(Deadline deadline);

}  // namespace segvcatch::snapshot
