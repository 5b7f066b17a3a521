#include "sampling/side_threads.h"

#include <utility>

#include "cpython/interpreter.h"
#include "safe/settings.h"

namespace segvcatch::watch {
namespace {

// A tracker uses a few percent of a core, but in bursts. So a thread may run up this share of the hang limit at once.
constexpr int kTrackersShare = 25;
constexpr Microseconds kLeastWindow = 4 * kSecond;
constexpr Microseconds kLongestBurst = 5 * kSecond / 4;
constexpr size_t kFewThreads = 64;
constexpr int kLongestChain = 3;  // of threads that each wait for the next

void copy_states(pid_t id, SampledThread& thread) {
  thread.id = id;
  std::fill(std::begin(thread.states), std::end(thread.states), 0);
  size_t count = 0;
  for (const cpython::ThreadState& state : cpython::states_of(id)) {
    thread.pthread = state.pthread;
    if (count < std::size(thread.states)) thread.states[count++] = state.address;
  }
}

}  // namespace

void SideThreads::clear() {
  threads().clear();
  mark_ = 0;
  measured_ = 0;
}

void SideThreads::update_list(SampledThread& main) {
  const uint64_t mark = cpython::newest_states_mark();
  if (std::exchange(mark_, mark) == mark) return;
  cpython::load_thread_states();
  copy_states(main.id, main);
  const Threads& old = threads();
  current_ = 1 - current_;
  threads().clear();
  const Thread* known = old.begin();
  pid_t previous = 0;
  for (const cpython::ThreadState& state : cpython::all_states()) {
    if (std::exchange(previous, state.thread) == state.thread || state.thread == main.id) continue;
    while (known != old.end() && known->id < state.thread) ++known;
    Thread* thread = threads().add(known != old.end() && known->id == state.thread ? *known : Thread{});
    if (thread != nullptr) copy_states(state.thread, *thread);
  }
}

void SideThreads::measure(ThreadSampler& sampler) {
  constexpr uint8_t kTimesShared = 3;  // it may be in another call each time
  const Microseconds now = clock::now();
  const Microseconds allowance = std::max(settings::current().hang_time, kLeastWindow) / kTrackersShare;
  int shares_left = 8;
  for (Thread& thread : threads()) {
    const bool is_new = thread.time == 0;
    if (is_new) thread.time = thread.last_light = measured_ != 0 ? measured_ : now - kSecond / 2;
    thread.measure(now);
    const Microseconds excess = thread.used - thread.elapsed / kTrackersShare;
    // One long interval cannot show that it ran all through.
    if (excess <= 0 || thread.elapsed > kLongestBurst) thread.last_light = now;
    // On a crowded host a worker gets little more than a tracker, but it gets it all the time.
    const bool is_steady = now - thread.last_light > std::max(settings::current().hang_time / 4, kLongestBurst);
    thread.is_busy = excess > 0 && (is_steady || thread.excess + excess > allowance);
    thread.excess = std::clamp<Microseconds>(thread.excess + excess, 0, allowance);
    if (thread.used <= 0) continue;
    thread.has_run = true;
    thread.serves = Serves::kUnknown;
    if (thread.times_shared == kTimesShared || shares_left == 0 || (is_new && threads().size() > kFewThreads)) continue;
    ++thread.times_shared;
    --shares_left;
    if (sampler.walk(thread)) sampler.shared.add(sampler.frames);
  }
  measured_ = now;
}

// Where there are many threads, a chain is followed only through those that have run.
void SideThreads::find_awaited(ThreadSampler& sampler, AwaitedThreads& awaited) {
  for (Thread& thread : threads()) thread.is_awaited = false;
  const auto is_in_doubt = [](const Thread& thread) { return thread.has_run && !thread.is_busy && !thread.is_awaited; };
  bool has_grown = !awaited.is_empty();
  for (int i = 0; i < kLongestChain && has_grown && std::any_of(threads().begin(), threads().end(), is_in_doubt); ++i) {
    has_grown = false;
    for (Thread& thread : threads()) {
      if (thread.is_awaited || (!thread.has_run && threads().size() > kFewThreads)) continue;
      thread.is_awaited = sampler.walk(thread) && awaited.includes(sampler.frames);
      if (thread.is_awaited) awaited.add_wait_of(sampler.frames, thread.has_run);
      has_grown |= thread.is_awaited;
    }
  }
}

bool SideThreads::has_moved(ThreadSampler& sampler, AwaitedThreads awaited) {
  find_awaited(sampler, awaited);
  bool moved = false;
  for (Thread& thread : threads()) {
    const bool is_judged = (thread.has_run || thread.trail.loop.is_pending) && (thread.is_busy || thread.is_awaited);
    if (is_judged && !moved) moved = sampler.has_moved(thread, false);
    thread.has_run = false;
  }
  return moved;
}

bool SideThreads::is_serving(ThreadSampler& sampler, const AwaitedThreads* joined) {
  for (Thread& thread : threads()) {
    if (thread.cpu_time == 0) continue;
    if (thread.serves == Serves::kUnknown) {
      // Idle threads wait for a lock by the hundred.
      const SystemWait wait = find_system_wait(thread.id);
      const bool serves = wait.kind != SystemWait::Kind::kLock && sampler.walk(thread) && sampler.is_serving(wait);
      thread.serves = serves ? Serves::kYes : Serves::kNo;
    }
    if (thread.serves == Serves::kNo) continue;
    if (joined == nullptr || (sampler.walk(thread) && joined->is_joined(sampler.frames))) return true;
  }
  return false;
}

}  // namespace segvcatch::watch
