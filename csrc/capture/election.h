// Which thread of the process is crashing, if any. Everything here may be used in a signal handler.
#pragma once

#include "safe/clock.h"

namespace segvcatch {

// Names a thread, and its process too: a forked child inherits a claim, and a vfork child shares it.
class Claim {
 public:
  enum class Result : uint8_t { kTaken, kAlreadyOurs, kAnothers };

  Result take();
  void release() { holder_ = 0; }
  bool is_held() const;  // in this process
  bool is_ours() const;

 private:
  std::atomic<uint64_t> holder_;
};

namespace election {

inline Claim crashing_thread;

// Later than the death of a process whose crash began before now.
Deadline after_any_crash();

// Holds the calling thread while another is crashing. One that went on could exit, and its status would hide the crash.
void wait_if_crashing();

}  // namespace election
}  // namespace segvcatch
