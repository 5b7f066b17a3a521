// The frames of a stack that a dump keeps: the innermost and the outermost, and a count of the rest.
#pragma once

#include <algorithm>
#include <cstddef>

namespace segvcatch {

template <typename Frame>
class Kept {
 public:
  static constexpr size_t kAtEachEnd = 256;

  void clear() { total_ = 0; }
  // Frames come innermost first. Past the first kAtEachEnd they go round a ring.
  void add(const Frame& frame) { frames_[place_of(total_++)] = frame; }

  size_t size() const { return std::min(total_, 2 * kAtEachEnd); }
  size_t omitted() const { return total_ - size(); }
  size_t omitted_after(size_t index) const { return index + 1 == kAtEachEnd ? omitted() : 0; }
  // How many frames, kept or not, lie inside this one.
  size_t depth_of(size_t index) const { return index < kAtEachEnd ? index : index + omitted(); }

  Frame& operator[](size_t index) { return frames_[place_of(depth_of(index))]; }
  const Frame& operator[](size_t index) const { return frames_[place_of(depth_of(index))]; }

 private:
  static size_t place_of(size_t depth) { return depth < kAtEachEnd ? depth : kAtEachEnd + depth % kAtEachEnd; }

  size_t total_;
  Frame frames_[2 * kAtEachEnd];
};

}  // namespace segvcatch
