#include "collect/threads.h"

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <atomic>

#include "collect/crash.h"
#include "safe/files.h"
#include "safe/signals.h"
#include "safe/soft_errors.h"

namespace segvcatch::threads {
namespace {

// Each round stops the threads that the last round's had just started.
constexpr int kMaxRounds = 64;

Threads threads;

struct Parked {
  std::atomic<pid_t> id;  // set last
  pid_t process;
  uint64_t context;
};
Parked parked[1 << 16];
std::atomic<size_t> parked_count;

Thread* find(pid_t id, size_t among_first) {
  Thread* end = threads.begin() + among_first;
  Thread* found = std::partition_point(threads.begin(), end, [id](const Thread& thread) { return thread.id < id; });
  return found != end && found->id == id ? found : nullptr;
}

bool has_proc() { return crash.pid_in_proc == crash.pid; }

bool read_task_file(pid_t thread, View name, Text& content) {
  TextBuffer<64> path;
  return has_proc() &&
         files::read_start(add_proc_path(path).add("task/").number(thread).add('/').add(name).c_str(), content);
}

// Signal 0 tells whether an id is one of our threads. Ids are handed out in order, so unless they have wrapped
// round, ours lie between the process's and the collector's.
template <typename Visit>
void probe_ids(Deadline deadline, Visit visit) {
  constexpr pid_t kBlindProbes = 1 << 15;  // the whole range, under the kernel's default pid_max
  const auto probe = [&](pid_t from, pid_t to) {
    for (pid_t id = from; id <= to && (id % 1024 != 0 || !deadline.passed()); ++id) {
      if (sys::call(SYS_tgkill, crash.pid, id, 0) == 0) visit(id);
    }
  };
  const pid_t newest = sys::tid();
  if (newest != crash.thread && newest > crash.pid) return probe(crash.pid, newest);
  probe(crash.pid, crash.pid + kBlindProbes);
  if (newest > crash.pid) probe(std::max(newest - kBlindProbes, crash.pid + kBlindProbes + 1), newest + kBlindProbes);
  probe(1, std::min(crash.pid - 1, kBlindProbes));
}

bool is_zombie(pid_t id) {
  TextBuffer<512> status;
  return read_task_file(id, "stat", status) && starts_with(skip(status.view(), status.view().rfind(')')), ") Z");
}

Hold ask_to_stop(pid_t id, bool may_trace) {
  const long seized = may_trace ? sys::call(SYS_ptrace, PTRACE_SEIZE, id, 0, 0) : -EPERM;
  if (seized == 0 && sys::call(SYS_ptrace, PTRACE_INTERRUPT, id, 0, 0) == 0) return Hold::kAskedByTrace;
  if (id == crash.pid && is_zombie(id)) return Hold::kExited;  // a main thread that called pthread_exit
  const long sent = sys::call(SYS_tgkill, crash.pid, id, signals::kStop);
  return sent == 0 ? Hold::kAskedBySignal : (sent == -ESRCH ? Hold::kExited : Hold::kNone);
}

// Returns whether there were any.
bool stop_new_threads(bool may_trace, Deadline deadline) {
  const size_t known = threads.size();
  const auto visit = [&](pid_t id) {
    if (id == crash.thread || find(id, known) != nullptr) return;
    if (threads.full()) return soft_errors::add("threads", "there are too many threads to list them all");
    threads.add({id, ask_to_stop(id, may_trace), 0});
  };
  TextBuffer<64> folder;
  if (!has_proc() || !files::for_each_numbered_entry(add_proc_path(folder).add("task").c_str(), visit)) {
    soft_errors::add("threads", "/proc does not list the threads, so some may be missing");
    if (threads.size() == known) probe_ids(deadline, visit);
  }
  std::sort(threads.begin(), threads.end(), [](const Thread& a, const Thread& b) { return a.id < b.id; });
  return threads.size() > known;
}

void note_parked_threads() {
  for (size_t i = 0; i < std::min(parked_count.load(), std::size(parked)); ++i) {
    Thread* thread = find(parked[i].id, threads.size());
    if (thread == nullptr || parked[i].process != crash.pid) continue;
    thread->context = parked[i].context;
    if (thread->hold != Hold::kTraced && thread->hold != Hold::kAskedByTrace) thread->hold = Hold::kParked;
  }
}

bool has_answered(Thread& thread) {
  if (thread.hold == Hold::kAskedByTrace) {
    int status = 0;
    Registers unused{};
    const long waited = sys::call(SYS_wait4, thread.id, &status, WNOHANG | __WALL, 0);
    if (waited > 0) thread.hold = WIFSTOPPED(status) ? Hold::kTraced : Hold::kExited;
    if (waited < 0 && arch::read_traced(thread.id, unused)) thread.hold = Hold::kTraced;
  } else if (thread.hold == Hold::kAskedBySignal && sys::call(SYS_tgkill, crash.pid, thread.id, 0) == -ESRCH) {
    thread.hold = Hold::kExited;
  }
  return thread.hold != Hold::kAskedByTrace && thread.hold != Hold::kAskedBySignal;
}

bool all_have_answered() {
  note_parked_threads();
  bool all = true;
  for (Thread& thread : threads) all &= has_answered(thread);
  return all;
}

// For a thread that sleeps in the kernel, the file ends with its stack pointer and its PC.
bool read_from_proc(pid_t id, Registers& registers) {
  TextBuffer<256> line;
  if (!read_task_file(id, "syscall", line) || !contains(line.view(), " 0x")) return false;
  const View before_pc = first(line.view(), line.view().rfind(' '));
  registers = {};
  registers.values[arch::kPc] = parse_number(skip(line.view(), before_pc.size() + 1), 16);
  registers.values[arch::kSp] = parse_number(skip(before_pc, before_pc.rfind(' ') + 1), 16);
  return registers.pc() != 0;
}

}  // namespace

void stop_all(bool may_trace, Deadline deadline) {
  threads.clear();
  for (int round = 0; round < kMaxRounds && stop_new_threads(may_trace, deadline); ++round) {
    wait_until(deadline, all_have_answered);
  }
}

bool any_traced() {
  const auto is_traced = [](const Thread& t) { return t.hold == Hold::kTraced || t.hold == Hold::kAskedByTrace; };
  return std::any_of(threads.begin(), threads.end(), is_traced);
}

const Threads& others() { return threads; }

View read_registers(const Thread& thread, Registers& registers) {
  // A thread that crashed too is shown at its fault, and not in our handler.
  if (thread.context != 0 && arch::read_context(thread.context, registers)) return "signal";
  const bool may_be_traced = thread.hold == Hold::kTraced || thread.hold == Hold::kAskedByTrace;
  if (may_be_traced && arch::read_traced(thread.id, registers)) return "ptrace";
  return read_from_proc(thread.id, registers) ? "proc" : "none";
}

void add_kernel_name(pid_t thread, Text& name) { read_task_file(thread, "comm", name); }

void park(uint64_t context, Deadline deadline) {
  const size_t index = parked_count++;
  if (index < std::size(parked)) {
    parked[index].context = context;
    parked[index].process = sys::pid();
    parked[index].id = sys::tid();
  }
  deadline.sleep_until();
}

}  // namespace segvcatch::threads
