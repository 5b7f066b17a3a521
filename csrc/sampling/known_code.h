// What the name of a frame's file says about its code.
#pragma once

#include "sampling/running_stack.h"

namespace segvcatch::watch {

enum class CodeKind : uint8_t {
  kOwn,        // the job's: neither the standard library's nor an installed package's
  kLibrary,    // any other that is not one of the following
  kWaiting,    // its variables change with every time-out of a wait, although nothing happens
  kEventLoop,  // likewise
  kLogging,
};

struct CodeText {
  TextBuffer<512> text;

  CodeText(const cpython::Frame& frame, size_t field) { cpython::add_str(memory::get(frame.code + field), text); }
};

CodeKind kind_of(const cpython::Frame& frame);
// Kinds are kept by the address of the file's name, which is good only for a moment.
void forget_kinds();

inline bool is_machinery(CodeKind kind) { return kind == CodeKind::kWaiting || kind == CodeKind::kEventLoop; }

bool is_in_file(const cpython::Frame& frame, View part_of_path);

// How many of the innermost frames only wait.
size_t count_waiting_frames(const RunningStack& frames);
// Whether the thread runs an event loop, be it inside a task or between two.
bool has_event_loop(const RunningStack& frames);

// The loop in which a server or a worker waits for work, where its system call would not show that.
bool is_serving_place(const cpython::Frame& frame);
// Whether the thread is in such a place, and has called from there only what waits.
bool is_in_serving_place(const RunningStack& frames);
// Whether a listening socket that the thread waits on is only for the job's other processes.
bool listens_within_job(const RunningStack& frames);

}  // namespace segvcatch::watch
