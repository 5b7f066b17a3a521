#include "saving/saving.h"

#include <sched.h>
#include <sys/statfs.h>
#include <sys/wait.h>

#include "cpython/interpreter.h"
#include "safe/files.h"
#include "safe/guard.h"
#include "safe/memory_room.h"
#include "safe/soft_errors.h"
#include "saving/copy.h"
#include "shared/call_file.h"
#include "shared/file_names.h"

namespace segvcatch::saving {
namespace {

using namespace shared::call_file;

constexpr uint64_t kMegabyte = 1 << 20;
// The copy's imports, and the pages that it touches. Its page tables are extra.
constexpr uint64_t kBytesToSave = 64 * kMegabyte;
constexpr uint64_t kResidentBytesForEachOfTables = 512;
constexpr uint64_t kLeastBytesLeft = 16 * kMegabyte;
constexpr Microseconds kBetweenMemoryChecks = 10 * kMillisecond;
// Other ranks' dumps, and the names that the reporter adds, must still fit.
constexpr uint64_t kDiskLeftForDumps = 64 * kMegabyte;
// A fork gives no heartbeat. It takes a third of this on a quiet machine.
constexpr Microseconds kToForkOneGigabyte = 30 * kMillisecond;

Request request;
Kept<cpython::Frame> frames;
alignas(16) char stack[128 << 10];

void write_line(const sys::File& file, View text, size_t start, size_t end) {
  char line[kHeaderBytes];
  std::fill(std::begin(line), std::end(line), ' ');
  first(text, end - start - 1).copy(line, sizeof line);
  line[end - start - 1] = '\n';
  sys::call(SYS_pwrite64, file.fd(), line, end - start, start);
}

void add_summary(const sys::File& file, Text& text) {
  char line[kHeaderBytes - kSummaryAt];
  const long count = sys::call(SYS_pread64, file.fd(), line, sizeof line, kSummaryAt);
  if (count > 0) text.add(trim(View(line, count)));
}

void add_thread(pid_t thread) {
  for (const cpython::ThreadState& state : cpython::states_of(thread)) {
    const bool is_new =
        std::find(request.threads.begin(), request.threads.end(), state.address) == request.threads.end();
    if (is_new && cpython::innermost_frame(state.address) != 0) request.threads.add(state.address);
  }
}

void find_calls(const Capture& capture) {
  add_thread(capture.event.thread);
  for (const pid_t caller : capture.workspace.callers) add_thread(caller);
  const bool is_in_call = !request.threads.empty();
  add_thread(capture.event.pid);
  if (!is_in_call) return;
  frames.clear();
  cpython::walk_frames(request.threads[0], capture.budget.end, frames, 1);
  if (frames.size() != 0) cpython::read_call(frames[0], request.call);
}

uint64_t disk_room(const sys::File& file) {
  struct statfs space = {};
  if (sys::call(SYS_fstatfs, file.fd(), &space) != 0 || space.f_blocks == 0) return UINT64_MAX;
  const uint64_t bytes = space.f_bavail * space.f_bsize;
  return (bytes - std::min(bytes, kDiskLeftForDumps)) / 2;
}

// Sets the most that the file may take. Returns false, with the reason, if nothing should be tried.
bool may_fork(const Capture& capture, const sys::File& file, Deadline deadline, Text& problem) {
  const uint64_t resident = files::read_field("/proc/self/status", ':', "VmRSS").value_or(0) << 10;
  const uint64_t needed = kBytesToSave + resident / kResidentBytesForEachOfTables;
  const uint64_t room = memory_room();
  const auto to_fork = static_cast<Microseconds>(resident >> 30) * kToForkOneGigabyte;
  // A file in memory, or one that is not written out yet, counts as memory too.
  request.most_bytes = std::min({capture.settings.inputs, disk_room(file), (room - std::min(room, needed)) / 2});
  if (!capture.in_collector) {
    problem.add("no helper process can be started here");
  } else if (call_python == nullptr || cpython::run_state() != "running") {
    problem.add("Python was not running");
  } else if (room <= needed) {
    problem.add("it needs ").digits(needed / kMegabyte, 10).add(" MB of memory, and ");
    problem.digits(room / kMegabyte, 10).add(" MB are left");
  } else if (request.most_bytes == 0) {
    problem.add("the dump folder has little room left");
  } else if (to_fork >= std::min(capture.budget.capture, deadline.left())) {
    problem.add("SEGVCATCH_TIMEOUT leaves too little time to copy the process");
  }
  return problem.size() == 0;
}

void run_copy(const Capture& capture, Deadline deadline, Text& problem) {
  // No exit signal and no tracer, as for the collector.
  const long pid =
      arch::clone([](void* /*unused*/) { return copy_main(request); }, nullptr, stack + sizeof stack, CLONE_UNTRACED);
  if (pid < 0) return static_cast<void>(problem.add("the process could not be copied: ").error(pid));
  int status = 0;
  const auto is_reaped = [&] { return sys::call(SYS_wait4, pid, &status, WNOHANG | __WALL, 0) != 0; };
  while (problem.size() == 0) {
    if (wait_until(deadline.at_most(kBetweenMemoryChecks), is_reaped)) {
      const bool is_out = WIFEXITED(status) && WEXITSTATUS(status) == kNoMemory;
      problem.add(is_out ? "the process's limits allow no more memory or threads"
                         : "Python could not run in what was left of the process");
      return;
    }
    if (deadline.passed()) problem.add("it took too long");
    if (problem.size() == 0 && memory_room() < kLeastBytesLeft) problem.add("memory was about to run out");
  }
  sys::call(SYS_kill, pid, SIGKILL);
  wait_until(capture.budget.end.at_most(capture.budget.capture / 3), is_reaped);
}

}  // namespace

void save_call(const Capture& capture) {
  const Budget& budget = capture.budget;
  const View dump = capture.workspace.path;
  Path path(first(dump, dump.size() - shared::file_names::kSuffix.size()));
  path.add(shared::file_names::kCallSuffix);
  const sys::File file(path.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
  TextBuffer<kHeaderBytes> problem;
  if (!file)
    return soft_errors::add_errno("inputs", problem.add(kNotSaved).add("no file could be made").view(), file.error());
  write_line(file, TextBuffer<kSummaryAt>(kSignature).add(capture.workspace.id).view(), 0, kSummaryAt);
  write_line(file, {}, kSummaryAt, kHeaderBytes);

  request = {};
  request.file = file.fd();
  guard::run([&] { find_calls(capture); });
  // It takes its time from the upload's share.
  const Deadline deadline =
      Deadline{budget.end.time - (capture.settings.report ? budget.report : 0)}.at_most(budget.report);
  if (may_fork(capture, file, deadline, problem)) run_copy(capture, deadline, problem);

  TextBuffer<kHeaderBytes> summary;
  add_summary(file, summary);
  if (summary.size() == 0)
    write_line(file, summary.add(kNotSaved).add(problem.view()).view(), kSummaryAt, kHeaderBytes);
  soft_errors::add("inputs", summary.view());
}

}  // namespace segvcatch::saving
