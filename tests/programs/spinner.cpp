// A thread that only reads the clock, with no need of the GIL, and so sees for how long its process was stopped.
#include <atomic>
#include <chrono>

namespace {

using Clock = std::chrono::steady_clock;

std::atomic<double> longest_gap;
std::atomic<unsigned> laps;

}  // namespace

extern "C" void spin() {
  for (Clock::time_point before = Clock::now();; ++laps) {
    const Clock::time_point now = Clock::now();
    const double gap = std::chrono::duration<double>(now - before).count();
    if (gap > longest_gap) longest_gap = gap;
    before = now;
  }
}

// In seconds, since the last call. It waits for a whole lap, since the thread may be in a gap right now.
extern "C" double take_longest_gap() {
  for (const unsigned first = laps; laps - first < 2;) {
  }
  return longest_gap.exchange(0);
}
