#include "capture/descriptors.h"

#include <sched.h>
#include <sys/resource.h>

#include <initializer_list>

#include "safe/facts.h"
#include "safe/files.h"
#include "safe/sys.h"

namespace segvcatch::descriptors {
namespace {

constexpr int kNeeded = 10;            // the dump, three pipes, and a file or two under /proc
constexpr int kClosedOneByOne = 1024;  // before Linux 5.9, which has no close_range

constexpr const char* kOwnTable = "/proc/thread-self/fd";

void close_between(unsigned lowest, unsigned highest) {
  if (lowest > highest || sys::call(SYS_close_range, lowest, highest, 0) == 0) return;
  for (unsigned fd = lowest; fd <= highest && fd < kClosedOneByOne; ++fd) sys::call(SYS_close, fd);
  // Those left room for the listing's own descriptor.
  if (highest < kClosedOneByOne) return;
  files::for_each_numbered_entry(kOwnTable, [=](unsigned fd) {
    if (fd >= std::max<unsigned>(lowest, kClosedOneByOne) && fd <= highest) sys::call(SYS_close, fd);
  });
}

void lift_soft_limit(int resource) {
  rlimit limit = {};
  if (sys::call(SYS_prlimit64, 0, resource, 0, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  sys::call(SYS_prlimit64, 0, resource, &limit, 0);
}

bool has_room() {
  long opened[kNeeded];
  for (long& fd : opened) fd = sys::call(SYS_openat, AT_FDCWD, "/", O_PATH | O_CLOEXEC);
  for (const long fd : opened) sys::call(SYS_close, fd);
  return opened[kNeeded - 1] != -EMFILE;
}

}  // namespace

void leave_shared_table(int keep) {
  if (sys::call(SYS_unshare, CLONE_FILES) == 0) close_from(0, keep);
}

bool take_own_table(int keep) {
  constexpr unsigned kUnshare = 2;  // CLOSE_RANGE_UNSHARE
  // Valgrind keeps descriptors of its own there.
  if (facts.under_valgrind) return false;
  if (sys::call(SYS_close_range, keep + 1, ~0U, kUnshare) == 0) {
    if (keep > 0) close_between(0, keep - 1);
    return true;
  }
  // A copy that stayed open would keep the program's pipes and locks alive, so all of them must be found.
  struct stat listing = {};
  if (!sys::stat(kOwnTable, listing) || sys::call(SYS_unshare, CLONE_FILES) != 0) return false;
  close_from(0, keep);
  return true;
}

void lift_limits() {
  for (const int resource : {RLIMIT_FSIZE, RLIMIT_AS, RLIMIT_DATA, RLIMIT_NPROC}) lift_soft_limit(resource);
}

void make_room(int keep) {
  if (has_room()) return;
  lift_soft_limit(RLIMIT_NOFILE);
  if (has_room()) return;
  for (int fd = 3; fd <= 3 + kNeeded; ++fd) {
    if (fd != keep) sys::call(SYS_close, fd);
  }
}

void close_from(int lowest, int keep) {
  if (keep > lowest) close_between(lowest, keep - 1);
  close_between(keep >= lowest ? keep + 1 : lowest, ~0U);
}

}  // namespace segvcatch::descriptors
