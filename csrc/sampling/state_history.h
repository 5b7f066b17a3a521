// Tells a thread that comes to new states from one that goes round the same ones.
#pragma once

#include "safe/clock.h"

namespace segvcatch::watch {

struct State {
  uint64_t hash;   // of its frames, with their instructions and variables; 0 if they could not be read
  uint64_t calls;  // of the functions alone
};

// What is kept for each thread. It starts zeroed.
struct Trail {
  uint64_t latest;
  bool has_returned;  // to an earlier state, since it last moved
  bool is_pending;    // it came to a new state after that, which counts unless it returns again
};

class StateHistory {
 public:
  void clear() { ++salt_; }

  // `look` gives the thread's state. It is called several times if the thread `is_busy`, since a loop that spins has
  // too many states to learn them at one a second.
  template <typename Look>
  bool has_moved(Trail& trail, bool is_busy, Look look) {
    Visit visit = {};
    ++visits_;
    for (;;) {
      const Microseconds start = clock::now();
      note(look(), trail, visit);
      visit.cost += clock::now() - start;
      if (!is_busy || is_enough(trail, visit)) return conclude(trail, visit);
      clock::sleep(kBetweenLooks);
    }
  }

 private:
  static constexpr Microseconds kBetweenLooks = 50;  // the thread may need this processor

  struct Seen {
    uint64_t hash;
    uint32_t first_visit;
    uint32_t last_second;
  };

  struct Visit {
    int looks, same_in_a_row, new_states, returns;
    uint64_t new_calls, returned_calls;  // one bit for each State::calls
    bool is_spinning;                    // it came twice to a state that was new
    Microseconds cost;
  };

  void note(State state, Trail& trail, Visit& visit);
  Seen& find_slot(uint64_t hash);
  static bool is_enough(const Trail& trail, const Visit& visit);
  static bool conclude(Trail& trail, const Visit& visit);

  Seen seen_[2048];
  uint64_t salt_;  // clearing the table would touch its pages in every forked child
  uint32_t visits_;
};

}  // namespace segvcatch::watch
