#include "capture/event.h"

#include <pthread.h>
#include <sys/resource.h>

#include "safe/arch.h"
#include "safe/sys.h"

namespace segvcatch {

void Event::describe_calling_thread() {
  pid = sys::pid();
  caller = sys::tid();
  thread = is_crash() || context != 0 ? caller : pid;
  pthread = pthread_self();
  thread_pointer = arch::thread_pointer();
  began = clock::now();
  time = clock::calendar();
  parent_pid = static_cast<pid_t>(sys::call(SYS_getppid));
  char link[16] = {};
  sys::call(SYS_readlinkat, AT_FDCWD, "/proc/self", link, sizeof link - 1);
  pid_in_proc = static_cast<pid_t>(parse_number(link));
  read_limits(0);
}

void Event::read_limits(pid_t process) {
  constexpr std::pair<const char*, int> kLimits[] = {
      {"stack", RLIMIT_STACK}, {"as", RLIMIT_AS},     {"data", RLIMIT_DATA},   {"nofile", RLIMIT_NOFILE},
      {"nproc", RLIMIT_NPROC}, {"core", RLIMIT_CORE}, {"fsize", RLIMIT_FSIZE}, {"memlock", RLIMIT_MEMLOCK}};
  static_assert(std::size(kLimits) == sizeof limits / sizeof *limits);
  for (size_t i = 0; i < std::size(kLimits); ++i) {
    rlimit limit = {};
    const bool known = sys::call(SYS_prlimit64, process, kLimits[i].second, 0, &limit) == 0;
    limits[i] = {kLimits[i].first, known, limit.rlim_cur, limit.rlim_max};
  }
}

View Event::kind_name() const {
  constexpr const char* kNames[] = {"crash", "exception", "terminated", "hang", "snapshot", "running"};
  return kNames[static_cast<size_t>(kind)];
}

Budget Budget::of(const Event& event, Microseconds timeout) {
  // The default is 3 s to capture, 5 s to report and 15 s to upload. A short timeout is taken from the upload first.
  const Microseconds unit = std::max(timeout / 23, std::min(timeout / 10, kSecond));
  const Microseconds to_die = std::min(timeout / 10, 500 * kMillisecond);
  return {3 * unit, 5 * unit, {event.began + timeout - to_die}};
}

}  // namespace segvcatch
