// Writes the program's data that a thread's Python frames hold: locals, operands and the index of a sample.
#pragma once

#include "capture/capture.h"
#include "cpython/elements.h"

namespace segvcatch::sections {

// The user's own call is often a few wrappers away from the fault.
constexpr size_t kFramesWithLocals = 8;

// What the threads other than the event's may add to a dump, in all. Those that are inside one of its libraries have
// called it or raced with it, so they have a share that idle threads cannot use up.
struct VariableBudget {
  size_t related_bytes = 256 << 10;
  size_t other_bytes = 256 << 10;
  Deadline deadline;  // for the others, and for searching a very deep stack
  cpython::ElementReader elements;

  explicit VariableBudget(Deadline due) : deadline(due), elements(due.at_most(250 * kMillisecond)) {}
};

void write_locals(Json& json, const cpython::Frame& frame, bool with_values,
                  cpython::ElementReader* elements = nullptr);

// The locals and the operands that a dump may come to have of this thread, whatever its native frames are.
void write_variables(Json& json, const Capture& capture, const Stack& stack);

class VariableWriter {
 public:
  VariableWriter(const Capture& capture, const Stack& stack, VariableBudget& budget);

  bool has_values() const { return mode_ == LocalsMode::kValues; }
  // Whether the crashing code may have had its input from this thread.
  bool is_caller() const { return elements_ != nullptr; }
  size_t bytes_written() const { return bytes_written_; }

  // Takes each Python frame in turn, innermost first.
  void write_frame_variables(Json& json, const cpython::Frame& frame, size_t index);
  void write_sample_index(Json& json) const;

 private:
  LocalsMode mode_;
  Deadline deadline_;
  size_t* bytes_left_ = nullptr;                // null for the event's thread, which has no limit
  cpython::ElementReader* elements_ = nullptr;  // null for a thread that cannot have given the crashing code its input
  size_t bytes_written_ = 0;
  // For each Python frame of another thread, whether it has called one of the event's libraries.
  bool calls_related_[kFramesWithLocals] = {};
  bool is_unrelated_ = false;
  bool is_busy_ = false;
  bool is_releasing_ = false;
  cpython::Frame innermost_ = {};
  size_t python_depth_ = 0;
};

}  // namespace segvcatch::sections
