// A thread state's Python frames.
#pragma once

#include "cpython/objects.h"
#include "safe/clock.h"
#include "unwind/kept.h"

namespace segvcatch::cpython {

struct Frame {
  uint64_t address;
  Object code;
  uint64_t anchor;  // an address in the native frame that runs it; 0 if unknown
};

// Adds the frames, innermost first. Returns what kept it from reaching the outermost, or an empty string.
View walk_frames(uint64_t thread_state, Deadline deadline, Kept<Frame>& frames);

struct FrameText {
  TextBuffer<512> function;
  TextBuffer<1024> qualified_name;
  Path file;
  int64_t line = 0;  // 0 if unknown
  int first_line = 0;

  explicit FrameText(const Frame& frame);
};

// Adds a line of code that has no file, such as a notebook's cell, if linecache holds it.
bool add_cached_line(View file, int64_t line, Text& text);

}  // namespace segvcatch::cpython
