#include "sampling/event_loop.h"

#include "cpython/coroutines.h"
#include "cpython/locals.h"
#include "cpython/name_uses.h"
#include "sampling/known_code.h"
#include "sampling/state_hash.h"

namespace segvcatch::watch {
namespace {

using cpython::Object;

// The others count only by their number.
constexpr size_t kMaxHashedTasks = 256;
constexpr size_t kMaxHeartbeats = 8;

// With these a task can end the wait of another, which is then not awaiting the task itself.
constexpr View kWakingMethods[] = {"put",    "put_nowait", "task_done", "set_result", "release",
                                   "notify", "notify_all", "set",       "stop",       "cancel"};

cpython::AsyncTasks tasks;

// A task that nothing awaits, that sleeps in a loop of its own, and that has no way to wake another.
bool is_heartbeat(Object task, const cpython::AwaitingFrames& frames) {
  if (frames.size() < 2 || !cpython::runs_function(frames[1], "sleep") || kind_of(frames[1]) != CodeKind::kEventLoop)
    return false;
  if (cpython::has_callbacks(task)) return false;
  const Object names = memory::get(frames[0].code + cpython::layout.code.names);
  for (int64_t i = 0; i < std::min<int64_t>(cpython::size_of(names), 256); ++i) {
    if (cpython::is_one_of(cpython::item_of(names, i), kWakingMethods)) return false;
  }
  return true;
}

uint64_t hash_task(const cpython::AwaitingFrames& frames, const SharedVariables* shared, TaskSummary& summary) {
  uint64_t hash = 1;
  for (const cpython::Frame& frame : frames) {
    if (is_machinery(kind_of(frame))) continue;
    mix(hash, hash_frame(frame, shared));
    summary.has_own_code |= kind_of(frame) == CodeKind::kOwn;
    summary.is_serving |= is_serving_place(frame);
  }
  return hash;
}

}  // namespace

Object find_event_loop(const RunningStack& frames) {
  for (size_t i = 0; i < frames.size(); ++i) {
    if (cpython::runs_function(frames[i], "_run_once")) return cpython::local_in_slot(frames[i], 0).value;
  }
  return 0;
}

TaskSummary read_tasks(uint64_t thread_state, const RunningStack& frames, SharedVariables& shared, bool is_main) {
  cpython::find_tasks(thread_state, tasks);
  const Object loop = find_event_loop(frames);
  cpython::AwaitingFrames awaiting;
  List<Object, kMaxHeartbeats> heartbeats;
  heartbeats.clear();
  TaskSummary summary = {};
  size_t count = 0;
  bool has_awaited = false;
  for (const Object task : tasks) {
    cpython::read_awaiting_frames(task, awaiting);
    if (awaiting.empty() || (loop != 0 && cpython::event_loop_of(task) != loop)) continue;
    if (!heartbeats.full() && is_heartbeat(task, awaiting)) {
      heartbeats.add(task);
      continue;
    }
    has_awaited = has_awaited || cpython::has_callbacks(task);
    // A sum, since the order of a set changes by itself.
    summary.hash += ++count <= kMaxHashedTasks ? hash_task(awaiting, is_main ? &shared : nullptr, summary) : 1;
  }
  for (const Object task : heartbeats) {
    cpython::read_awaiting_frames(task, awaiting);
    // With no main task, as under run_forever, they may be all the work that there is.
    if (!has_awaited) summary.hash += hash_task(awaiting, nullptr, summary);
    if (has_awaited && is_main && !awaiting.empty()) shared.add(awaiting[0]);
  }
  return summary;
}

}  // namespace segvcatch::watch
