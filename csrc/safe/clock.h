// Time, deadlines and waiting.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <ctime>

#include "safe/text.h"

namespace segvcatch {

using Microseconds = int64_t;
constexpr Microseconds kMillisecond = 1000;
constexpr Microseconds kSecond = 1000 * kMillisecond;

namespace clock {

Microseconds now();         // never goes back, and moves on even if the kernel refuses to tell the time
Microseconds calendar();    // since 1970
Microseconds coarse_now();  // the same as `now`, to a few milliseconds, and cheap enough for every step of a job
Microseconds cpu_time_of_process(pid_t process);
Microseconds cpu_time_of_thread(pid_t thread);  // of the calling process
pid_t task_of(clockid_t cpu_clock);
void sleep(Microseconds span);
// Sleeps for at most `span`, unless `word` has another value. It may return early.
void sleep_while(const std::atomic<uint32_t>& word, uint32_t value, Microseconds span);
void wake_sleepers(const std::atomic<uint32_t>& word);

constexpr timespec to_timespec(Microseconds span) { return {span / kSecond, span % kSecond * 1000}; }
constexpr Microseconds from_timespec(const timespec& time) {
  return static_cast<Microseconds>(static_cast<uint64_t>(time.tv_sec) * kSecond) + time.tv_nsec / 1000;
}

void add_rfc3339(Text& text, Microseconds time);  // 2026-12-25T06:12:00.123456Z
void add_compact(Text& text, Microseconds time);  // 20261225T061200

// What a core's reader has spent on fetching and unpacking files. `now` leaves it out, so that it uses up no deadline.
inline Microseconds time_excluded = 0;

// The thread that waits for the collector tells a slow one from a stuck one by these.
inline std::atomic<uint32_t> heartbeats{0};
inline void beat() { heartbeats.fetch_add(1, std::memory_order_relaxed); }

}  // namespace clock

struct Deadline {
  Microseconds time;

  static Deadline after(Microseconds span) { return {clock::now() + span}; }
  Deadline at_most(Microseconds span) const { return {std::min(time, clock::now() + span)}; }
  Microseconds left() const { return std::max<Microseconds>(time - clock::now(), 0); }

  // Every long loop asks this, so it counts as a heartbeat.
  bool passed() const {
    clock::beat();
    return left() == 0;
  }

  // Does not count as a heartbeat: that would be taken to mean that the collector is still working.
  void sleep_until() const {
    while (const Microseconds span = left()) clock::sleep(span);
  }
};

// Asks `done` at growing intervals. Returns false if the deadline came first.
template <typename Done>
bool wait_until(Deadline deadline, Done done) {
  for (Microseconds pause = 20; !done(); pause = std::min(pause * 2, 5 * kMillisecond)) {
    if (deadline.passed()) return false;
    clock::sleep(pause);
  }
  return true;
}

}  // namespace segvcatch
