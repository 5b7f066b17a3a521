// The Python frames of a thread that is not stopped.
//
// Such a thread calls and returns between two reads. A walk may then start at a frame that is gone, and find no frames,
// garbage, or a generator that has since lost its caller.
#pragma once

#include "cpython/frames.h"

namespace segvcatch::watch {

class RunningStack {
 public:
  // Walks until `walks` whole walks in a row have the same outer frames, and keeps the frames that all of them share.
  // Returns false if that never happened and the thread may have frames; what it holds is then only a guess.
  bool read(uint64_t thread_state, int walks);
  void clear();

  size_t size() const { return frames().size() - dropped_; }
  size_t omitted() const { return frames().omitted(); }
  const cpython::Frame& operator[](size_t index) const { return frames()[dropped_ + index]; }  // innermost first

 private:
  const Kept<cpython::Frame>& frames() const { return walks_[latest_]; }

  Kept<cpython::Frame> walks_[2];
  size_t latest_;
  size_t dropped_;
};

}  // namespace segvcatch::watch
