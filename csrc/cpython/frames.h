// A thread state's Python frames.
#pragma once

#include "cpython/objects.h"
#include "safe/clock.h"
#include "safe/kept.h"

namespace segvcatch::cpython {

struct Frame {
  uint64_t address;
  Object code;
  uint64_t anchor;  // an address in the native frame that runs it; 0 if unknown
};

uint64_t bytecode_of(const Frame& frame);
int64_t instruction_offset(const Frame& frame);  // in bytes; negative before the first instruction
int64_t line_in(Object code, int64_t offset);    // of the instruction at that offset; 0 if unknown
Frame caller_of(const Frame& frame);             // its address is 0 if there is none, and it has no anchor

uint64_t stack_base(const Frame& frame);  // of its value stack
// Where the frame says that its stack ends, or 0. It says so from 3.14 whenever it calls out, and from 3.11 while it is
// suspended, or a Python function that it called is running or being cleared away.
uint64_t saved_stack_end(const Frame& frame);

uint64_t innermost_frame(uint64_t thread_state);  // its address, or 0
// Adds the frames, innermost first. Returns what kept it from reaching the outermost, or an empty string.
View walk_frames(uint64_t thread_state, Deadline deadline, Kept<Frame>& frames, size_t limit = SIZE_MAX);

struct FrameText {
  TextBuffer<512> function;
  TextBuffer<1024> qualified_name;
  Path file;
  int64_t line = 0;  // 0 if unknown
  int first_line = 0;

  FrameText() = default;
  explicit FrameText(const Frame& frame);
};

// Adds a line of code that has no file, such as a notebook's cell, if linecache holds it.
bool add_cached_line(View file, int64_t line, Text& text);

}  // namespace segvcatch::cpython
