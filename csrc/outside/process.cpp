// Captures another process, which goes on running.
#include <unistd.h>

#include <unordered_map>

#include "capture/threads/tasks.h"
#include "cpython/interpreter.h"
#include "outside/discovery.h"
#include "outside/pause.h"
#include "outside/process_memory.h"
#include "outside/progress.h"
#include "outside/worker.h"
#include "safe/guard.h"
#include "safe/maps.h"
#include "safe/processes.h"

namespace segvcatch::outside {
namespace {

using files::ProcPath;

std::unordered_map<pid_t, pid_t> outer_ids;

// The last number of the row is the one that the thread knows itself by.
pid_t inner_id_of(pid_t thread) {
  pid_t id = thread;
  files::for_each_field(ProcPath(thread, "status").c_str(), ':', [&](View name, View value) {
    if (name == "NSpid") id = static_cast<pid_t>(parse_number(skip(value, value.rfind('\t') + 1)));
  });
  return id;
}

void list_threads_in_container() {
  files::for_each_numbered_entry(ProcPath(target.pid, "task").c_str(),
                                 [](pid_t id) { outer_ids[inner_id_of(id)] = id; });
}

// A thread that has ended keeps its inner id, which then is no thread's.
pid_t outer_id_of(pid_t inner_id) {
  if (inner_id > 0 && outer_ids.count(inner_id) == 0) list_threads_in_container();
  return outer_ids.try_emplace(inner_id, inner_id).first->second;
}

pid_t find_living_thread(pid_t pid) {
  pid_t found = 0;
  files::for_each_numbered_entry(ProcPath(pid, "task").c_str(), [&](pid_t id) {
    const char state = found == 0 ? watch::stat_of(id).state : '\0';
    if (state != '\0' && state != 'Z' && state != 'X') found = id;
  });
  return found;
}

int set_target(pid_t pid) {
  target.kind = Target::Kind::kProcess;
  target.pid = pid;
  target.living_thread = find_living_thread(pid);
  target.inner_pid = inner_id_of(pid);
  if (target.inner_pid != pid) target.outer_id = outer_id_of;
  target.read = process_memory::read;
  struct stat owner = {};
  target.uid = sys::stat(ProcPath(pid, "").c_str(), owner) ? static_cast<long>(owner.st_uid) : -1;
  return target.living_thread != 0 ? process_memory::open(target.living_thread) : ESRCH;
}

// When it had not yet read any of its code, which for a fork is when its parent started. The kernel rounds that down.
Microseconds start_time_of(watch::ProcessStat stat) {
  constexpr int kMostForks = 16;
  for (int i = 0; i < kMostForks && is_fork(stat.flags); ++i) stat = watch::stat_of(stat.parent);
  timespec uptime{};
  clock_gettime(CLOCK_BOOTTIME, &uptime);
  const auto since_boot = static_cast<Microseconds>((stat.start_ticks + 1) * kSecond / sysconf(_SC_CLK_TCK));
  return clock::calendar() - clock::from_timespec(uptime) + since_boot;
}

int capture_process(const Request& request, pid_t pid, Microseconds watch_time) {
  prepare(request);
  if (const int error = set_target(pid)) return error;
  const watch::ProcessStat stat = watch::stat_of(pid);
  facts.armed_time = start_time_of(stat);
  if (is_fork(stat.flags)) facts.fork.parent = stat.parent;
  Event event = {};
  event.kind = EventKind::kSnapshot;
  event.pid = event.pid_in_proc = event.thread = pid;
  event.parent_pid = stat.parent;
  event.read_limits(pid);
  guard::run([&] {
    discover_libc();
    discover_python([&](pid_t id) { return id > 0 && !tasks::is_gone(event, id); });
  });
  if (cpython::is_attached()) {
    Capture looking = make_capture(event, kProcessTimeout);
    watch_for_progress(looking, watch_time);
    maps::load();
  }
  event.began = clock::now();
  event.time = clock::calendar();
  Capture capture = make_capture(event, kProcessTimeout);
  copy_threads(capture);
  write_dump(capture, request);
  return process_memory::is_alive() ? 0 : ESRCH;
}

}  // namespace
}  // namespace segvcatch::outside

int segvcatch_capture_process(const Request* request, pid_t pid, int64_t watch_time) {
  return segvcatch::outside::capture_process(*request, pid, watch_time);
}
