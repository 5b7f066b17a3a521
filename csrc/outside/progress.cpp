#include "outside/progress.h"

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "cpython/interpreter.h"
#include "outside/pause.h"
#include "outside/process_memory.h"
#include "outside/worker.h"
#include "safe/guard.h"
#include "safe/target.h"
#include "sampling/frame_samples.h"
#include "sampling/state_hash.h"
#include "sampling/status.h"

namespace segvcatch::outside {
namespace {

using watch::status;

constexpr Microseconds kBetweenLooks = kSecond / 5, kBetweenQuickLooks = 10 * kMillisecond;

watch::FrameSampler sampler;
watch::RunningStack frames;

// The sampler takes any state for progress until it has seen that a thread goes round the same ones.
void learn_states() {
  constexpr int kLeastLooks = 3;
  const Deadline end = Deadline::after(kBetweenLooks);
  for (int i = 0; i < kLeastLooks || !end.passed(); ++i) {
    clock::sleep(i != 0 ? kBetweenQuickLooks : 0);
    memory::forget_cache();
    guard::run([] { sampler.look_after_snapshot(target.pid); });
  }
}

Microseconds look() {
  memory::forget_cache();
  sampler.hurry();
  Microseconds moved_at = 0;
  guard::run([&] { moved_at = sampler.find_move(target.pid, clock::now()); });
  return moved_at;
}

// The first rare state of a loop that mostly sleeps passes for a move. So a single move does not count if the next
// looks find a thread back in an earlier state.
std::vector<Microseconds> find_moves(Microseconds span) {
  constexpr int kLooksAfterMove = 2;
  std::vector<Microseconds> moves;
  uint32_t returns_before = 0;
  int looks_since = 0;
  const Microseconds cpu_time = status.cpu_time_at_progress;
  for (const Deadline end = Deadline::after(span); process_memory::is_alive(); ++looks_since) {
    if (end.passed() && (moves.size() != 1 || looks_since > kLooksAfterMove)) break;
    clock::sleep(end.passed() ? kBetweenLooks / 2 : std::min(kBetweenLooks, end.left()));
    if (const Microseconds moved_at = look(); moved_at > (moves.empty() ? status.stall.frames.last() : moves.back())) {
      moves.push_back(moved_at);
      returns_before = sampler.returns();
      looks_since = 0;
      status.cpu_time_at_progress = clock::cpu_time_of_process(target.pid);
    }
  }
  if (moves.size() != 1 || sampler.returns() == returns_before) return moves;
  status.cpu_time_at_progress = cpu_time;
  return {};
}

// For each thread, the hashes of its variables. One that has stayed the same is there once.
using Values = std::unordered_map<pid_t, std::vector<uint64_t>>;

void add_values(Values& values) {
  memory::forget_cache();
  cpython::load_thread_states();
  for (const cpython::ThreadState& state : cpython::all_states()) {
    if (!frames.read(state.address, 1)) continue;
    const uint64_t hash =
        watch::hash_stack(frames, state.thread == target.pid ? &sampler.shared() : nullptr, false).values;
    if (std::vector<uint64_t>& seen = values[state.thread]; seen.empty() || seen.back() != hash) seen.push_back(hash);
  }
}

// The variables of a very fast loop are freed while they are read, and what is found in their place repeats. So these
// looks pause the threads. No heartbeat is quick enough to differ in most of them.
bool has_fast_loop_moved(Capture& capture) {
  constexpr size_t kLooks = 32;
  Values values;
  const Deadline end = Deadline::after(kSecond);
  for (size_t i = 0; i < kLooks && !end.passed(); ++i) {
    if (!while_paused(capture, [&] { guard::run([&] { add_values(values); }); })) break;
    clock::sleep(kBetweenQuickLooks);
  }
  return std::any_of(values.begin(), values.end(), [](auto& thread) {
    std::vector<uint64_t>& seen = thread.second;
    std::sort(seen.begin(), seen.end());
    return seen.size() >= kLooks / 2 && std::adjacent_find(seen.begin(), seen.end()) == seen.end();
  });
}

}  // namespace

void watch_for_progress(Capture& capture, Microseconds span) {
  constexpr int kBusyShare = 10;  // of a core
  settings::change([=](Settings& settings) { settings.hang_time = span; });
  sampler.clear();
  learn_states();
  status.process = target.pid;
  status.stall.restart(clock::now());
  status.stall.expect_sensor(clock::now(), span + kProcessTimeout);  // our own delays say nothing of the process
  status.cpu_time_at_progress = clock::cpu_time_of_process(target.pid);
  std::vector<Microseconds> moves = find_moves(span);
  status.is_looping = sampler.returns() != 0;
  const bool is_busy = clock::cpu_time_of_process(target.pid) - status.cpu_time_at_progress > span / kBusyShare;
  if (moves.empty() && status.is_looping && is_busy && has_fast_loop_moved(capture)) {
    moves.push_back(clock::now());
    status.cpu_time_at_progress = clock::cpu_time_of_process(target.pid);
  }
  for (const Microseconds moved_at : moves) status.stall.frames.note_step(moved_at);
  status.progress_seen = status.stall.last_progress();
  status.is_idle = sampler.is_idle();
  status.is_serving = sampler.is_serving();
}

}  // namespace segvcatch::outside
