#include "sampling/rank_samples.h"

#include "cpython/name_uses.h"
#include "distributed/flight_recorder.h"
#include "safe/files.h"
#include "sampling/known_code.h"

namespace segvcatch::watch {
namespace {

constexpr size_t kFarthestFrame = 128;

void read_calls(RankSamples::Sample& sample) {
  List<flight_recorder::Recorder, flight_recorder::kMaxRecorders> recorders;
  flight_recorder::open_all(recorders, true);
  for (const flight_recorder::Recorder& recorder : recorders) {
    if (recorder.size() == 0) continue;
    const flight_recorder::Entry newest = recorder.entry(0);
    sample.calls += newest.id + 1;
    sample.is_waiting |= !newest.is_retired && !newest.has_completed;
  }
}

// The file has the nanoseconds that the main thread has run, and then those that it has waited to.
Microseconds time_queued() {
  TextBuffer<96> text;
  files::read_start("/proc/self/schedstat", text);
  View words = text.view();
  take_until(words, ' ');
  return static_cast<Microseconds>(parse_number(words) / 1000);
}

// As on the handle of gloo's `irecv`, which the flight recorder leaves out. Python's own waits have further frames.
bool is_in_native_wait(const cpython::Frame& innermost) {
  cpython::NameUses line;
  cpython::read_name_uses(innermost, cpython::CodePart::kLine, line);
  return std::any_of(line.begin(), line.end(), [](auto& use) { return cpython::str_equals(use.name, "wait"); });
}

}  // namespace

void RankSamples::clear() {
  count_ = 0;
  lines_.clear();
}

// A line's text is copied only when it is first seen. One that no sample has any more makes room.
void RankSamples::add_line(const cpython::Frame& frame, Sample& sample) {
  const int64_t number = cpython::line_in(frame.code, cpython::instruction_offset(frame));
  Line* line = std::find_if(lines_.begin(), lines_.end(),
                            [&](auto& one) { return one.code == frame.code && one.place.line == number; });
  if (line == lines_.end()) {
    const auto is_unused = [&](auto& one) { return one.last_use + kCapacity <= count_; };
    line = lines_.full() ? std::find_if(lines_.begin(), lines_.end(), is_unused) : lines_.add({});
    if (line == lines_.end()) return;
    line->code = frame.code;
    line->place.describe(frame);
    line->place.line = number;  // the frame may have gone on since
  }
  line->last_use = count_;
  sample.stack.add(static_cast<uint16_t>(line - lines_.begin()));
}

void RankSamples::take(pid_t pid) {
  Sample sample = {};
  read_calls(sample);
  if (sample.calls == 0) return;
  cpython::load_thread_states();
  frames_.clear();
  for (const cpython::ThreadState& state : cpython::states_of(pid)) {
    if (frames_.size() == 0 && !frames_.read(state.address, 1)) frames_.clear();
  }
  forget_kinds();
  for (size_t i = 0; i < std::min(frames_.size(), kFarthestFrame) && !sample.stack.full(); ++i) {
    if (i < kInnermostFrames || kind_of(frames_[i]) == CodeKind::kOwn) add_line(frames_[i], sample);
  }
  sample.is_waiting = sample.is_waiting || (frames_.size() != 0 && is_in_native_wait(frames_[0]));
  sample.time = clock::now();
  sample.queued = time_queued();
  ring_[count_++ % kCapacity] = sample;
}

}  // namespace segvcatch::watch
