#include "sampling/transfers.h"

#include <utility>

#include "safe/target.h"

namespace segvcatch::watch {
namespace {

// In bytes a second.
constexpr int64_t kLeastRate = 32 << 10;
constexpr int64_t kLeastDiskRate = 1 << 20;  // the smallest write dirties a page
constexpr int64_t kLeastProcessRate = 1 << 20;
// In bytes a call. A loop that spins on a small file or prints lines stays below these.
constexpr int64_t kLeastRead = 4096;
constexpr int64_t kLeastWrite = 512;

IoCounts read_counts(const char* path) {
  IoCounts counts = {};
  files::for_each_field(path, ':', [&](View name, View text) {
    const auto value = static_cast<int64_t>(parse_number(text));
    if (name == "rchar") counts.read = value;
    if (name == "wchar") counts.written = value;
    if (name == "syscr") counts.reads = value;
    if (name == "syscw") counts.writes = value;
    if (name == "read_bytes" || name == "write_bytes") counts.stored += value;
  });
  return counts;
}

bool is_fast(int64_t bytes, int64_t rate, Microseconds since) {
  return since != 0 && bytes >= rate * std::max(clock::now() - since, kSecond / 4) / kSecond;
}

}  // namespace

bool ThreadTransfers::have_moved(pid_t thread, const SystemWait& wait) {
  const IoCounts old = std::exchange(counts_, read_counts(ThreadProcFile(thread, "io").c_str()));
  const Microseconds since = std::exchange(time_, clock::now());
  const int64_t read = counts_.read - old.read;
  const int64_t written = counts_.written - old.written;
  // One that only reads and sleeps is polling, however large the file.
  const bool reads = is_fast(read, kLeastRate, since) && read >= kLeastRead * (counts_.reads - old.reads) &&
                     wait.kind != SystemWait::Kind::kSleep;
  const bool writes = is_fast(written, kLeastRate, since) && written >= kLeastWrite * (counts_.writes - old.writes);
  bool moved = reads || writes || is_fast(counts_.stored - old.stored, kLeastDiskRate, since);
  // Those counts leave out `recv` and `send`.
  if (wait.connections != 0) {
    const auto bytes = static_cast<int64_t>(wait.bytes - std::exchange(connection_bytes_, wait.bytes));
    moved |= std::exchange(connections_, wait.connections) == wait.connections &&
             is_fast(bytes, kLeastRate, connections_time_);
    connections_time_ = time_;
  }
  return moved;
}

// One burst may be a dump of ours, and this thread reads memory through a pipe where it must.
bool ProcessWrites::have_moved() {
  constexpr Microseconds kLeastCpuTime = 300;  // writing that much takes more
  const Microseconds cpu_time = target.is_own()
                                    ? clock::cpu_time_of_process(sys::pid()) - clock::cpu_time_of_thread(sys::tid())
                                    : clock::cpu_time_of_process(target.pid);
  if (cpu_time - std::exchange(cpu_time_, cpu_time) < kLeastCpuTime) return were_fast_ = false;
  const int64_t written = read_counts(TargetProcFile("io").c_str()).written -
                          (target.is_own() ? read_counts("/proc/thread-self/io").written : 0);
  const int64_t bytes = written - std::exchange(written_, written);
  const bool are_fast = is_fast(bytes, kLeastProcessRate, std::exchange(time_, clock::now()));
  return std::exchange(were_fast_, are_fast) && are_fast;
}

}  // namespace segvcatch::watch
