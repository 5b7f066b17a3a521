#include "collect/crash.h"

#include <sys/resource.h>

#include "safe/sys.h"

namespace segvcatch {

void Crash::note_circumstances() {
  began = clock::now();
  time = clock::calendar();
  parent_pid = static_cast<pid_t>(sys::call(SYS_getppid));
  char link[16] = {};
  sys::call(SYS_readlinkat, AT_FDCWD, "/proc/self", link, sizeof link - 1);
  pid_in_proc = static_cast<pid_t>(parse_number(link));
  // The kernel puts both arguments in the frame that it builds right under the handler's.
  constexpr uint64_t kSignalFrameBytes = 512;
  called_by_kernel = info - handler_stack < kSignalFrameBytes && context - handler_stack < kSignalFrameBytes;

  constexpr std::pair<const char*, int> kLimits[] = {
      {"stack", RLIMIT_STACK}, {"as", RLIMIT_AS},     {"data", RLIMIT_DATA},   {"nofile", RLIMIT_NOFILE},
      {"nproc", RLIMIT_NPROC}, {"core", RLIMIT_CORE}, {"fsize", RLIMIT_FSIZE}, {"memlock", RLIMIT_MEMLOCK}};
  static_assert(std::size(kLimits) == sizeof limits / sizeof *limits);
  for (size_t i = 0; i < std::size(kLimits); ++i) {
    rlimit limit = {};
    const bool known = sys::call(SYS_prlimit64, 0, kLimits[i].second, 0, &limit) == 0;
    limits[i] = {kLimits[i].first, known, limit.rlim_cur, limit.rlim_max};
  }
}

}  // namespace segvcatch
