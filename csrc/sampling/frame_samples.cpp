#include "sampling/frame_samples.h"

#include <utility>

#include "context/store.h"
#include "cpython/locals.h"
#include "cpython/name_uses.h"
#include "safe/settings.h"
#include "sampling/known_code.h"

namespace segvcatch::watch {
namespace {

using cpython::layout;

// A forked worker has its parent's frames below its own.
bool waits_outside_own_code(const RunningStack& frames) {
  if (count_waiting_frames(frames) == 0) return false;
  for (size_t i = 0; i + 1 < frames.size() && !cpython::runs_function(frames[i], "_bootstrap"); ++i) {
    if (kind_of(frames[i]) == CodeKind::kOwn) return false;
  }
  return true;
}

// The handle of a collective has a native `wait`, and a tensor's value may depend on one.
bool takes_own_lock(const RunningStack& frames) {
  constexpr View kNativeWaits[] = {"wait", "synchronize", "item", "cpu", "backward"};
  if (frames.size() == 0 || kind_of(frames[0]) != CodeKind::kOwn) return false;
  cpython::NameUses line;
  cpython::read_name_uses(frames[0], cpython::CodePart::kLine, line);
  return std::none_of(line.begin(), line.end(), [&](auto& use) { return cpython::is_one_of(use.name, kNativeWaits); });
}

}  // namespace

void Place::describe(const cpython::Frame& frame) {
  const cpython::FrameText text(frame);
  Text(function, sizeof function).add(text.function.view());
  // A long path keeps its end.
  Text(file, sizeof file).add(last(text.file.view(), sizeof file - 1));
  line = text.line;
}

// A short hang limit comes before the cost.
template <typename Look>
bool FrameSampler::Schedule::run(Look look) {
  constexpr int kTimeShare = 2000;
  constexpr int kLooksInLimit = 8;
  constexpr Microseconds kLongestPause = 15 * kSecond;
  const Microseconds start = clock::now();
  if (start < due) return moved;
  const pid_t self = sys::tid();
  const Microseconds cpu_time = clock::cpu_time_of_thread(self);
  moved = look();
  if (std::exchange(is_baseline, false)) moved = false;
  const Microseconds limit = settings::current().hang_time;
  const Microseconds pause = std::min((clock::cpu_time_of_thread(self) - cpu_time) * kTimeShare, kLongestPause);
  due = start + (limit != 0 ? std::min(pause, limit / kLooksInLimit) : pause);
  return moved;
}

void FrameSampler::clear() {
  sampler_.clear();
  side_threads_.clear();
  main_ = {};
  writes_ = {};
  main_looks_ = surveys_ = {};
  is_idle_ = main_serves_ = side_serves_ = waits_for_own_lock_ = has_main_run_ = false;
}

bool FrameSampler::has_main_moved() {
  main_.measure(clock::now());
  // What its frames show may have changed, but not by its doing. The time is 0 where the kernel does not tell it.
  const bool has_slept = main_.used == 0 && main_.cpu_time != 0 && !main_.trail.loop.is_pending;
  // A state's hash changes once its variables are known to be shared, so a baseline is renewed all the same.
  if (has_slept && !main_looks_.is_baseline) return false;
  has_main_run_ = true;
  const bool moved = sampler_.has_moved(main_, true);
  main_serves_ = sampler_.is_serving(sampler_.wait);
  is_idle_ = waits_outside_own_code(sampler_.frames) && !sampler_.tasks.has_own_code;
  waits_for_own_lock_ = sampler_.wait.kind == SystemWait::Kind::kLock && takes_own_lock(sampler_.frames);
  return moved;
}

bool FrameSampler::have_others_moved(bool main_moved) {
  side_threads_.update_list(main_);
  side_threads_.measure(sampler_);
  side_serves_ = false;
  if (main_moved || main_serves_) return false;
  const bool writes = writes_.have_moved();
  if (side_threads_.is_empty() || !sampler_.walk(main_)) return writes;
  AwaitedThreads awaited;
  awaited.clear();
  awaited.add_wait_of(sampler_.frames, std::exchange(has_main_run_, false));
  // A job that has told of its steps is no server, whatever its metrics thread listens on.
  const bool stays_alive = context::pace().steps() == 0 && only_stays_alive(sampler_.frames);
  if (stays_alive || awaited.has_joins())
    side_serves_ = side_threads_.is_serving(sampler_, stays_alive ? nullptr : &awaited);
  return side_threads_.has_moved(sampler_, awaited) || writes;
}

Microseconds FrameSampler::find_move(pid_t pid, Microseconds now) {
  forget_kinds();
  if (std::exchange(main_.id, pid) != pid) side_threads_.update_list(main_);
  // The last answer does not hold for a thread that has stopped since.
  const Microseconds cpu_time = cpu_time_of(pid);
  const bool has_stopped = std::exchange(main_cpu_time_, cpu_time) == cpu_time;
  if (has_stopped) main_looks_.moved = false;
  if (!has_stopped || cpu_time == 0) main_ran_at_ = now;
  const bool moved = main_looks_.run([&] { return has_main_moved(); });
  if (moved) side_serves_ = false;
  if (surveys_.run([&] { return have_others_moved(moved); })) return now;
  return moved ? main_ran_at_ : 0;  // a look that was put off finds the state long after the thread came to it
}

void FrameSampler::start_again() {
  main_looks_.moved = surveys_.moved = false;
  main_looks_.is_baseline = surveys_.is_baseline = true;
}

void FrameSampler::look_after_snapshot(pid_t pid) {
  main_looks_ = surveys_ = {};
  start_again();
  find_move(pid, clock::now());
}

Place FrameSampler::find_place(pid_t pid) {
  cpython::load_thread_states();
  const cpython::ThreadStates all = cpython::all_states();
  const auto* holder = std::find_if(all.begin(), all.end(), [](const auto& state) { return state.holds_gil; });
  RunningStack& frames = sampler_.frames;
  frames.clear();
  for (const cpython::ThreadState& state : cpython::states_of(holder != all.end() ? holder->thread : pid)) {
    if (frames.size() == 0) frames.read(state.address, 1);
  }
  forget_kinds();
  Place place = {};
  if (frames.size() == 0) return place;
  size_t chosen = 0;
  for (; chosen < frames.size() && kind_of(frames[chosen]) != CodeKind::kOwn; ++chosen) {
    place.is_importing |= starts_with(CodeText(frames[chosen], layout.code.file).text.view(), "<frozen importlib");
  }
  place.describe(frames[chosen < frames.size() ? chosen : 0]);
  return place;
}

}  // namespace segvcatch::watch
