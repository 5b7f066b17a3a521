// Tells a thread that comes to new states from one that goes round the same ones.
//
// Until a thread has returned to a state, any new one is progress. After that it may be only a rarer step of the same
// loop, and counts if it lies outside the loop, if the thread stays in it, or if more follow than a loop would give.
#pragma once

#include "safe/clock.h"

namespace segvcatch::watch {

// Hashes of a thread's frames. All are 0 if those could not be read.
struct State {
  static constexpr size_t kOuterFrames = 16;

  uint64_t calls;                // of the functions
  uint64_t values;               // and their variables
  uint64_t whole;                // and their instructions
  uint64_t integers;             // the sum of those variables that are integers, which is no hash
  uint32_t outer[kOuterFrames];  // of the variables of each of the outermost frames, from the outside in
};

// What is known of the loop that a thread has been seen to go round.
struct Loop {
  // Calls within which it has returned, and how many of their new states are therefore put down to the loop.
  struct Doubt {
    uint32_t calls;
    int count;
  };

  bool is_known;
  bool is_pending;  // the latest state is a new one, which counts if the thread stays there
  size_t depth;     // the frames outside this one took no part in a return
  int evidence;     // of work
  // The visits in a row that found new states and no return to an earlier one: how many, the first, and how often it
  // came back to their own states.
  int visits_away;
  uint32_t away_since;
  int repeats;
  Doubt doubts[24];
};

// What is kept for each thread. It starts zeroed.
struct Trail {
  State latest;
  Loop loop;
  uint64_t peak;  // of `integers`, since it last moved
  int rises;      // the visits in a row that have raised it
};

class StateHistory {
 public:
  void clear() { ++salt_; }
  // How often any thread has been seen to come back to a state.
  uint32_t returns() const { return returns_; }

  // `look` gives the thread's state. It is called several times if the thread `is_busy`, since a loop that spins has
  // too many states to learn them at one a second.
  template <typename Look>
  bool has_moved(Trail& trail, bool is_busy, Look look) {
    Visit visit = {};
    visit.is_busy = is_busy;
    const Deadline deadline = Deadline::after(kLongestVisit);
    ++visits_;
    if (trail.loop.visits_away == 0) trail.loop.away_since = visits_;
    for (;;) {
      const Microseconds start = clock::now();
      note(look(), trail, visit);
      visit.cost += clock::now() - start;
      if (!is_busy || is_enough(trail.loop, visit) || deadline.passed()) break;
      // On a crowded host, the thread may be waiting for a processor.
      clock::sleep(kBetweenLooks << 3 * std::min(visit.same_in_a_row, 2));
    }
    const bool moved = conclude(trail.loop, visit) || is_counting(trail, visit);
    if (moved) trail.peak = trail.rises = 0;
    return moved;
  }

 private:
  static constexpr Microseconds kBetweenLooks = 50;
  static constexpr Microseconds kLongestVisit = 25 * kMillisecond;  // a crash waits only a moment for the readers

  enum class Age : uint8_t { kNew, kRecent, kOld };

  struct Seen {
    uint64_t hash;
    uint32_t first_visit;
    uint32_t last_second;
  };

  struct Visit {
    bool is_busy;
    int looks, same_in_a_row, changes, new_states, returns;
    bool has_left_loop, ends_new;
    uint64_t peak;
    Microseconds cost;
  };

  Seen& find_slot(uint64_t hash);
  Age remember(uint64_t hash, const Loop& loop, bool is_busy);
  void note(const State& state, Trail& trail, Visit& visit);
  static bool is_enough(const Loop& loop, const Visit& visit);
  static bool conclude(Loop& loop, const Visit& visit);
  static bool is_counting(Trail& trail, const Visit& visit);

  Seen seen_[4096];
  uint64_t salt_;  // clearing the table would touch its pages in every forked child
  uint32_t visits_, returns_;
};

}  // namespace segvcatch::watch
