#include "sampling/thread_sampler.h"

#include <utility>

#include "context/store.h"
#include "cpython/name_uses.h"
#include "sampling/known_code.h"
#include "sampling/state_hash.h"
#include "sampling/timed_loop.h"

namespace segvcatch::watch {
namespace {

constexpr int kBusyShare = 20;  // of the time that has passed; a loop that spins gets little more on a crowded host

// For where the kernel does not tell.
bool seems_to_serve(const cpython::Frame& innermost, bool is_between_tasks) {
  constexpr View kPolls[] = {"select", "poll"};
  cpython::NameUses line;
  cpython::read_name_uses(innermost, cpython::CodePart::kLine, line);
  bool polls = is_between_tasks;
  for (const cpython::NameUse& use : line) {
    const bool is_builtin = use.value == 0 && !use.is_private;
    if (cpython::str_equals(use.name, "stdin") || (is_builtin && cpython::str_equals(use.name, "input"))) return true;
    polls |= cpython::is_one_of(use.name, kPolls);
  }
  return polls && has_listening_socket();
}

}  // namespace

void SampledThread::measure(Microseconds now) {
  const Microseconds latest = cpu_time_of(id);
  used = latest - std::exchange(cpu_time, latest);
  elapsed = now - std::exchange(time, now);
}

void ThreadSampler::clear() {
  frames.clear();
  shared.clear();
  history_.clear();
}

bool ThreadSampler::walk(const SampledThread& thread) {
  frames.clear();
  tasks = {};
  bool is_whole = true;
  for (const uint64_t state : thread.states) {
    // Its memory may have gone to something else. One walk, since the progress may show only in frames that last for a
    // moment.
    if (frames.size() != 0 || memory::get(state + cpython::layout.thread.pthread) != thread.pthread) continue;
    is_whole = frames.read(state, 1);
    walked_state_ = state;
  }
  return is_whole;
}

State ThreadSampler::look(const SampledThread& thread, bool is_main) {
  if (!walk(thread)) return {};
  if (has_event_loop(frames)) tasks = read_tasks(walked_state_, frames, shared, is_main);
  State state = hash_stack(frames, is_main ? &shared : nullptr, wait.kind == SystemWait::Kind::kSleep);
  for (const uint64_t word : {tasks.hash, context::count_calls_of(thread.pthread), static_cast<uint64_t>(thread.id)}) {
    mix(state.values, word);
    mix(state.whole, word);
  }
  return state;
}

bool ThreadSampler::has_moved(SampledThread& thread, bool is_main) {
  const bool is_busy = thread.used > thread.elapsed / kBusyShare;
  const bool is_first = thread.trail.latest.whole == 0;
  bool has_changed = false;
  wait = find_system_wait(thread.id);
  bool is_new = history_.has_moved(thread.trail, is_busy, [&] {
    const State state = look(thread, is_main);
    has_changed |= state.whole != 0 && state.whole != thread.trail.latest.whole;
    return state;
  });
  is_new = is_new || (is_busy && is_in_timed_loop(frames) && (has_changed || is_seen_to_move(frames[0])));
  // Loading a large library takes seconds on a crowded host.
  const bool loads = is_busy && frames.size() != 0 && is_in_file(frames[0], "<frozen importlib");
  // A side thread's first state is only what later ones are compared with.
  return thread.transfers.have_moved(thread.id, wait) || loads || (is_new && (is_main || !is_first));
}

bool ThreadSampler::is_serving(const SystemWait& system_wait) const {
  if (frames.size() == 0) return system_wait.is_serving;
  const bool is_between_tasks =
      (kind_of(frames[0]) == CodeKind::kEventLoop || is_in_file(frames[0], "/selectors.py")) && has_event_loop(frames);
  const bool serves = system_wait.is_serving || is_in_serving_place(frames) || (is_between_tasks && tasks.is_serving) ||
                      (system_wait.kind == SystemWait::Kind::kUnknown && seems_to_serve(frames[0], is_between_tasks));
  return serves && !listens_within_job(frames);
}

}  // namespace segvcatch::watch
