// When something last happened, and how often it usually does. Readers take no lock, and may be used in a signal
// handler; at worst they see a figure that is one step old.
#pragma once

#include "safe/clock.h"

namespace segvcatch {

class Pace {
 public:
  // Forgets all steps. A stall counts from `now`.
  void restart(Microseconds now) {
    *this = {};
    last_ = now;
  }

  // Steps at the same time count as one, so a coarse clock merges a burst.
  void note_step(Microseconds now) {
    if (steps_ != 0 && now == last_) return;
    if (steps_ != 0) {
      gaps_[(steps_ - 1) % kKeptGaps] = now - last_;
      longest_ = std::max(longest_, now - last_);
    }
    ++steps_;
    last_ = now;
  }

  Microseconds last() const { return last_; }
  uint64_t steps() const { return steps_; }
  // These two need two steps.
  Microseconds longest_gap() const { return longest_; }
  Microseconds usual_gap() const {
    Microseconds gaps[kKeptGaps];
    const size_t count = std::clamp<uint64_t>(steps_ - 1, 1, kKeptGaps);
    std::copy_n(gaps_, count, gaps);
    std::nth_element(gaps, gaps + count / 2, gaps + count);
    return gaps[count / 2];
  }

 private:
  static constexpr size_t kKeptGaps = 32;

  Microseconds last_;
  Microseconds longest_;
  uint64_t steps_;
  Microseconds gaps_[kKeptGaps];
};

}  // namespace segvcatch
