#include "capture/threads/parking.h"

#include "safe/sys.h"

namespace segvcatch {

void Parking::park(uint64_t context, Deadline deadline) {
  const uint32_t round = round_;
  if (round % 2 != 0) return;
  if (const size_t index = count_++; index < std::size(places_)) {
    Place& place = places_[index];
    place.context = context;
    place.process = sys::pid();
    place.thread = sys::tid();
    place.round = round + 1;
  }
  while (round_ == round && deadline.left() > 0) clock::sleep_while(round_, round, deadline.left());
}

void Parking::open() {
  close();
  count_ = 0;
  ++round_;
}

void Parking::close() {
  round_ |= 1;
  clock::wake_sleepers(round_);
}

}  // namespace segvcatch
