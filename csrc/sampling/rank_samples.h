// What a rank's main thread has done in the last minutes, and whether it was waiting for other ranks. The reader of a
// snapshot compares these among the ranks, to find one that is slow.
#pragma once

#include "sampling/frame_samples.h"

namespace segvcatch::watch {

// Zeroed memory is one that is empty.
class RankSamples {
 public:
  static constexpr size_t kCapacity = 1024;  // over four minutes of them
  // The innermost frames show a library's part. Of the rest, only the job's own are kept.
  static constexpr size_t kInnermostFrames = 8;
  static constexpr size_t kFrames = 12;

  struct Sample {
    Microseconds time;
    Microseconds queued;  // in all, for which the thread was ready to run and had no processor
    uint64_t calls;       // that the flight recorder has counted
    bool is_waiting;
    List<uint16_t, kFrames> stack;  // indexes of lines, innermost first
  };
  struct Line {
    cpython::Object code;
    uint64_t last_use;  // the number of the last sample that has it
    Place place;
  };
  using Lines = List<Line, 512>;

  void clear();
  // Does nothing until the flight recorder has a call. It needs the safe reader.
  void take(pid_t pid);

  size_t size() const { return std::min<uint64_t>(count_, kCapacity); }
  const Sample& operator[](size_t index) const { return ring_[(count_ - size() + index) % kCapacity]; }  // oldest first
  const Lines& lines() const { return lines_; }

 private:
  void add_line(const cpython::Frame& frame, Sample& sample);

  Sample ring_[kCapacity];
  uint64_t count_;
  Lines lines_;
  RunningStack frames_;
};

}  // namespace segvcatch::watch
