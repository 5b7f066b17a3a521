// Which system call a stopped thread was blocked in. It is for the crash path.
#pragma once

#include "capture/threads/tasks.h"
#include "safe/arch.h"

namespace segvcatch {

// What a call waits on, and so what its arguments mean.
enum class WaitsOn : uint8_t {
  kOther,
  kFutex,
  kDescriptor,   // the first argument
  kAddress,      // a descriptor, then a socket's address
  kFileLock,     // a descriptor
  kPath,         // the first argument
  kPathAt,       // the second argument
  kPollList,     // an array of pollfd, and its length
  kSelectSets,   // a count, then the sets to read and to write
  kChild,        // a pid
  kChildByType,  // an idtype_t, then an id
};

struct SystemCall {
  static constexpr long kUnknown = -1;

  long number = kUnknown;
  uint64_t arguments[6] = {};

  View name() const;  // empty if it is not one that is known to block
  WaitsOn waits_on() const;
  bool has_timeout() const;
};

enum class Activity : uint8_t { kUnknown, kRunning, kBlocked };

// Stopping a thread takes it out of its call, so this goes by what the kernel left behind in order to restart it.
// `call` is set if the thread was blocked.
Activity find_system_call(const Event& event, pid_t thread, const Registers& registers, SystemCall& call);

}  // namespace segvcatch
