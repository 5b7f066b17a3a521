#include "hunt/pages.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include "hunt/state.h"
#include "safe/files.h"

namespace segvcatch::hunt::pages {
namespace {

// Older headers lack these.
constexpr int kPopulateWrite = 23;
constexpr int kGuardInstall = 102;
constexpr int kGuardRemove = 103;

constexpr int kReadWrite = PROT_READ | PROT_WRITE;

uint64_t soft_limit(int resource) {
  rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
  sys::call(SYS_prlimit64, 0, resource, 0, &limit);
  return limit.rlim_cur;
}

// Without MAP_NORESERVE, opening a range fails where the kernel would have refused the usual allocator too.
long map_for(Method method, Range range, int flags) {
  const bool has_marks = method == Method::kGuardRegions;
  flags |= MAP_PRIVATE | MAP_ANONYMOUS | (has_marks ? MAP_NORESERVE : 0);
  return sys::call(SYS_mmap, range.start, range.size(), has_marks ? kReadWrite : PROT_NONE, flags, -1, 0);
}

bool advise(Range range, int advice) { return sys::call(SYS_madvise, range.start, range.size(), advice) == 0; }

}  // namespace

bool can_use_guard_regions() {
  constexpr uint64_t kStrictAccounting = 2;
  if (files::read_number("/proc/sys/vm/overcommit_memory") == kStrictAccounting) return false;
  if (data_limit() != RLIM_INFINITY) return false;
  const uint64_t page = map_table(page_size());
  // An emulator may accept advice that it does not know.
  const bool works = page != 0 && advise({page, page + page_size()}, kGuardInstall) && !is_readable(page);
  if (page != 0) sys::call(SYS_munmap, page, page_size());
  return works;
}

uint64_t mapping_limit() {
  constexpr uint64_t kKernelsDefault = 65530;
  return files::read_number("/proc/sys/vm/max_map_count").value_or(kKernelsDefault);
}

uint64_t address_space_limit() { return soft_limit(RLIMIT_AS); }

uint64_t data_limit() { return soft_limit(RLIMIT_DATA); }

uint64_t map_table(uint64_t bytes) {
  const long start = sys::call(SYS_mmap, 0, bytes, kReadWrite, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start < 0) return 0;
  sys::call(SYS_madvise, start, bytes, MADV_NOHUGEPAGE);
  return start;
}

bool reserve(Method method, Range range) {
  const long got = map_for(method, range, 0);
  if (got == static_cast<long>(range.start) && (method == Method::kProtection || advise(range, kGuardInstall))) {
    return true;
  }
  if (got >= 0) sys::call(SYS_munmap, got, range.size());
  return false;
}

bool open(Method method, Range range) {
  if (method == Method::kGuardRegions) return advise(range, kGuardRemove);
  return sys::call(SYS_mprotect, range.start, range.size(), kReadWrite) == 0;
}

bool close(Method method, Range range) {
  // Pages that the program has locked take no guard, until they are mapped anew.
  if (range.size() == 0 || (method == Method::kGuardRegions && advise(range, kGuardInstall))) return true;
  return reset(method, range);
}

bool reset(Method method, Range range) {
  if (map_for(method, range, MAP_FIXED) >= 0) return method == Method::kProtection || advise(range, kGuardInstall);
  advise(range, MADV_DONTNEED);
  return false;
}

bool protect(Range range) { return sys::call(SYS_mprotect, range.start, range.size(), PROT_NONE) == 0; }

// The kernel refuses to grow a range that spans mappings with EFAULT, before it finds that there is no room.
bool is_one_mapping(Range range) {
  return sys::call(SYS_mremap, range.start, range.size(), range.size() + page_size(), 0) == -ENOMEM;
}

bool move(Range range, uint64_t start) {
  return sys::call(SYS_mremap, range.start, range.size(), range.size(), MREMAP_MAYMOVE | MREMAP_FIXED, start) >= 0;
}

void populate(Range range) { advise(range, kPopulateWrite); }
void prefer_huge_pages(Range range) { advise(range, MADV_HUGEPAGE); }

bool is_readable(uint64_t address) {
  // The kernel reads the new mask before it rejects the operation.
  constexpr int kNoOperation = -1;
  const uint64_t word = round_down(address, sizeof(sys::SignalSet));
  return word != 0 && sys::call(SYS_rt_sigprocmask, kNoOperation, word, 0, sizeof(sys::SignalSet)) == -EINVAL;
}

}  // namespace segvcatch::hunt::pages
