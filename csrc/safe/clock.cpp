#include "safe/clock.h"

#include <linux/futex.h>

#include "safe/sys.h"

namespace segvcatch::clock {
namespace {

// Stands in for a clock that a seccomp filter denies: the time slept, and a little for each reading.
std::atomic<Microseconds> estimate{0};

// The kernel makes a clock's id from the task's, and from three bits that say what is counted.
constexpr unsigned kSchedulerClock = 2;
constexpr unsigned kThreadClock = 4;

Microseconds read_cpu_clock(pid_t task, unsigned kind) {
  timespec time{};
  sys::call(SYS_clock_gettime, static_cast<clockid_t>(~static_cast<unsigned>(task) << 3 | kind | kSchedulerClock),
            &time);
  return from_timespec(time);
}

void add_date_and_time(Text& text, Microseconds time, View dash, View colon) {
  constexpr int64_t kDay = 86400;
  constexpr int64_t kLastYear = 9999;
  const int64_t seconds = std::max<Microseconds>(time, 0) / kSecond;
  const auto is_leap = [](int64_t year) { return year % 4 == 0 && (year % 100 != 0 || year % 400 == 0); };
  int64_t day = seconds / kDay;
  int64_t year = 1970;
  for (; year < kLastYear && day >= (is_leap(year) ? 366 : 365); ++year) day -= is_leap(year) ? 366 : 365;
  const int lengths[] = {31, is_leap(year) ? 29 : 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
  int month = 0;
  for (; month < 11 && day >= lengths[month]; ++month) day -= lengths[month];
  text.digits(year, 10, 4).add(dash).digits(month + 1, 10, 2).add(dash).digits(day % 31 + 1, 10, 2).add('T');
  text.digits(seconds % kDay / 3600, 10, 2).add(colon).digits(seconds / 60 % 60, 10, 2).add(colon);
  text.digits(seconds % 60, 10, 2);
}

}  // namespace

Microseconds now() {
  timespec time{};
  return sys::call(SYS_clock_gettime, CLOCK_MONOTONIC, &time) == 0 ? from_timespec(time) - time_excluded : ++estimate;
}

Microseconds calendar() {
  timespec time{};
  clock_gettime(CLOCK_REALTIME, &time);  // through the vDSO, since breadcrumbs need it to be cheap
  return from_timespec(time);
}

Microseconds coarse_now() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return from_timespec(time);
}

Microseconds cpu_time_of_process(pid_t process) { return read_cpu_clock(process, 0); }
Microseconds cpu_time_of_thread(pid_t thread) { return read_cpu_clock(thread, kThreadClock); }
pid_t task_of(clockid_t cpu_clock) { return ~(cpu_clock >> 3); }

void sleep(Microseconds span) {
  const timespec time = to_timespec(span);
  if (sys::call(SYS_nanosleep, &time, 0) == 0) estimate += span;
}

void sleep_while(const std::atomic<uint32_t>& word, uint32_t value, Microseconds span) {
  const timespec time = to_timespec(span);
  const long result = sys::call(SYS_futex, &word, FUTEX_WAIT, value, &time);
  if (result == -ETIMEDOUT) estimate += span;
  if (result < 0 && result != -ETIMEDOUT && result != -EAGAIN) sleep(kMillisecond);  // a sandbox may deny futex
}

void wake_sleepers(const std::atomic<uint32_t>& word) { sys::call(SYS_futex, &word, FUTEX_WAKE, INT32_MAX); }

void add_rfc3339(Text& text, Microseconds time) {
  add_date_and_time(text, time, "-", ":");
  text.add('.').digits(std::max<Microseconds>(time, 0) % kSecond, 10, 6).add('Z');
}

void add_compact(Text& text, Microseconds time) { add_date_and_time(text, time, "", ""); }

}  // namespace segvcatch::clock
