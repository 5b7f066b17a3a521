#include "hunt/counts.h"

#include <sys/mman.h>

#include "hunt/state.h"

namespace segvcatch::hunt::counts {
namespace {

constexpr uint64_t kBetweenShares = 256;

std::atomic<uint64_t> shared[kCounts];

void share(size_t count) {
  if (ledger.job_counts == 0) return;
  const uint64_t now = load(ledger.counts[count]);
  // When threads race, a difference may be negative, and the sum is still right.
  __atomic_fetch_add(reinterpret_cast<uint64_t*>(ledger.job_counts) + count, now - shared[count].exchange(now),
                     __ATOMIC_RELAXED);
}

void count_process() {
  add(kProcesses);
  share(kProcesses);
}

}  // namespace

void start(const char* path) {
  const sys::File file(path, O_RDWR);
  struct stat status = {};
  if (file && sys::stat(file.fd(), status) && status.st_size == sizeof ledger.counts) {
    const long address = sys::call(SYS_mmap, 0, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file.fd(), 0);
    ledger.job_counts = address > 0 ? address : 0;
  }
  count_process();
}

void add(Count count, uint64_t amount) {
  const uint64_t before = __atomic_fetch_add(&ledger.counts[count], amount, __ATOMIC_RELAXED);
  if (before % kBetweenShares + amount >= kBetweenShares) share(count);
}

void share() {
  for (size_t count = 0; count < kCounts; ++count) share(count);
}

void after_fork() {
  for (size_t count = 0; count < kCounts; ++count) shared[count] = ledger.counts[count];
  count_process();
}

}  // namespace segvcatch::hunt::counts
