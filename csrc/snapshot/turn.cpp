#include "snapshot/turn.h"

#include <utility>

namespace segvcatch {

Turn::Turn(Deadline deadline) {
  // A signal handler may ask on the thread that has it already, and would wait for nothing.
  Claim::Result result = claim_.take();
  for (; result == Claim::Result::kAnothers && deadline.left() > 0; result = claim_.take()) clock::sleep(kMillisecond);
  is_ours_ = result == Claim::Result::kTaken;
  // A crash that begins after this look finds the turn taken.
  if (election::crashing_thread.is_held()) release();
}

void Turn::release() {
  if (std::exchange(is_ours_, false)) claim_.release();
  election::wait_if_crashing();
}

void Turn::wait_for_holder(Deadline deadline) {
  wait_until(deadline, [] { return !claim_.is_held() || claim_.is_ours(); });
}

}  // namespace segvcatch
