// The right to use the capture's readers in a living process. A crash takes them without asking.
#pragma once

#include "capture/election.h"

namespace segvcatch {

class Turn {
 public:
  // Waits for it until the deadline. Once the process is crashing, this and `release` do not return.
  explicit Turn(Deadline deadline);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { release(); }

  explicit operator bool() const { return is_ours_; }
  void release();

  // For a crash: gives the thread that has the turn a moment to finish with it.
  static void wait_for_holder(Deadline deadline);
  static bool is_taken() { return claim_.is_held(); }

 private:
  static inline Claim claim_;
  bool is_ours_ = false;
};

}  // namespace segvcatch
