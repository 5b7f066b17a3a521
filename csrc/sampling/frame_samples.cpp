#include "sampling/frame_samples.h"

#include <utility>

#include "cpython/locals.h"

namespace segvcatch::watch {
namespace {

using cpython::layout;
using cpython::Object;
using memory::get;

constexpr int64_t kMaxVariables = 256;  // of one frame
constexpr size_t kMaxFrames = 96;

struct CodeText {
  TextBuffer<512> text;

  CodeText(const cpython::Frame& frame, size_t field) { cpython::add_str(get(frame.code + field), text); }
};

// The variables of these modules change with every time-out of a wait, although nothing happens.
bool is_waiting(const cpython::Frame& frame) {
  constexpr const char* kFiles[] = {"/threading.py",
                                    "/queue.py",
                                    "/selectors.py",
                                    "/subprocess.py",
                                    "/concurrent/futures/_base.py",
                                    "/multiprocessing/connection.py",
                                    "/multiprocessing/popen_fork.py",
                                    "/multiprocessing/queues.py",
                                    "/multiprocessing/resource_tracker.py",
                                    "/multiprocessing/synchronize.py"};
  const CodeText file(frame, layout.code.file);
  return contains(file.text.view(), "/python3.") && ends_with_any(file.text.view(), kFiles);
}

bool is_jobs_own(const cpython::Frame& frame) {
  const CodeText file(frame, layout.code.file);
  const View path = file.text.view();
  return !contains(path, "/python3.") && !contains(path, "-packages/") && !starts_with(path, "<frozen");
}

void mix(uint64_t& hash, uint64_t word) { hash = (hash ^ word ^ hash >> 29) * 0x9e3779b97f4a7c15; }

// A new int or float often gets the old one's address. The words after the header are its value, or a list's length.
void mix_object(uint64_t& hash, Object object) {
  mix(hash, object);
  mix(hash, get(object + layout.object.header_bytes));
  if (cpython::has_type_flag(object, layout.type.is_int)) mix(hash, get<uint32_t>(object + layout.value.int_digits));
}

void mix_variables(uint64_t& hash, const cpython::Frame& frame) {
  if ((get<uint32_t>(frame.code + layout.code.flags) & layout.code.optimized_flag) != 0) {
    const int64_t slots = std::min(cpython::size_of(get(frame.code + layout.code.local_names)), kMaxVariables);
    for (int64_t slot = 0; slot < slots; ++slot) mix_object(hash, cpython::local_in_slot(frame, slot).value);
    return;
  }
  cpython::DictItems items = cpython::DictItems::of_dict(get(frame.address + layout.frame.locals));
  Object name = 0;
  Object value = 0;
  for (int64_t i = 0; i < 4 * kMaxVariables && items.next(name, value); ++i) mix_object(hash, value);
}

}  // namespace

void FrameSampler::clear() {
  std::fill(std::begin(seen_), std::end(seen_), Seen{});
  last_sample_ = clock::now();
  is_idle_ = is_serving_ = waits_for_own_lock_ = false;
}

void FrameSampler::walk(pid_t thread) {
  frames_.clear();
  for (const cpython::ThreadState& state : cpython::states_of(thread)) {
    // One walk, since the progress may show only in frames that last for a moment.
    if (frames_.size() == 0) frames_.read(state.address, 1);
  }
}

size_t FrameSampler::count_waiting_frames() const {
  size_t count = 0;
  while (count < frames_.size() && is_waiting(frames_[count])) ++count;
  return count;
}

uint64_t FrameSampler::hash_frames() const {
  uint64_t hash = 1;
  for (size_t i = count_waiting_frames(); i < frames_.size(); ++i) {
    // Of a deep stack, the loops are at the outer end and the work at the inner.
    if (i >= kMaxFrames / 2 && i + kMaxFrames / 2 < frames_.size()) continue;
    mix(hash, frames_[i].code);
    mix(hash, cpython::instruction_offset(frames_[i]));
    mix_variables(hash, frames_[i]);
  }
  return hash;
}

bool FrameSampler::has_thread_moved(const cpython::ThreadState& state, bool is_main) {
  constexpr int kBusyShare = 50;  // of the time that has passed
  Seen& seen = seen_[state.thread % std::size(seen_)];
  const Microseconds cpu_time = clock::cpu_time_of_thread(state.thread);
  const bool is_new = seen.thread != state.thread;
  if (is_new) seen = {state.thread, cpu_time, {}, 0};
  const Microseconds used = cpu_time - std::exchange(seen.cpu_time, cpu_time);
  // A progress bar's monitor or a tracker's heartbeat ticks on in a hung job.
  const bool is_quiet = state.is_daemon ? used <= (clock::now() - last_sample_) / kBusyShare : used == 0;
  if (!is_main && !is_new && is_quiet) return false;
  walk(state.thread);
  const uint64_t hash = hash_frames();
  if (std::find(std::begin(seen.states), std::end(seen.states), hash) != std::end(seen.states)) return false;
  seen.states[seen.count++ % kRecentStates] = hash;
  return is_main || !is_new;  // the first state is only what later ones are compared with
}

bool FrameSampler::has_moved(pid_t pid) {
  cpython::load_thread_states();
  const cpython::ThreadStates main = cpython::states_of(pid);
  frames_.clear();
  bool moved = main.begin() != main.end() && has_thread_moved(*main.begin(), true);
  // A forked worker has its parent's frames below its own.
  is_idle_ = count_waiting_frames() > 0;
  for (size_t i = 0; is_idle_ && i < frames_.size(); ++i) {
    if (CodeText(frames_[i], layout.code.name).text.view() == "_bootstrap") break;
    is_idle_ = !is_jobs_own(frames_[i]) || i + 1 == frames_.size();
  }
  if (!moved) {
    cpython::load_thread_objects();
    for (const cpython::ThreadState& state : cpython::all_states()) {
      moved = moved || (state.thread != pid && state.thread != 0 && has_thread_moved(state, false));
    }
  }
  last_sample_ = clock::now();
  return moved;
}

Place FrameSampler::find_place(pid_t pid) {
  cpython::load_thread_states();
  const cpython::ThreadStates all = cpython::all_states();
  const auto* holder = std::find_if(all.begin(), all.end(), [](const auto& state) { return state.holds_gil; });
  walk(holder != all.end() ? holder->thread : pid);
  Place place = {};
  if (frames_.size() == 0) return place;
  size_t chosen = 0;
  for (; chosen < frames_.size() && !is_jobs_own(frames_[chosen]); ++chosen) {
    place.is_importing |= starts_with(CodeText(frames_[chosen], layout.code.file).text.view(), "<frozen importlib");
  }
  const cpython::FrameText text(frames_[chosen < frames_.size() ? chosen : 0]);
  Text(place.function, sizeof place.function).add(text.function.view());
  // A long path keeps its end.
  Text(place.file, sizeof place.file).add(last(text.file.view(), sizeof place.file - 1));
  place.line = text.line;
  return place;
}

}  // namespace segvcatch::watch
