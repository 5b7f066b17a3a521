// One thread's native and Python frames, in their true order.
#pragma once

#include <sys/types.h>

#include "cpython/frames.h"
#include "unwind/walker.h"

namespace segvcatch {

struct NativeFrame {
  uint64_t pc;
  uint64_t sp;
  uint64_t caller_sp;  // 0 if no caller was found
  Trust trust;
  bool is_evaluator;
  size_t evaluators_inside;

  uint64_t instruction() const { return instruction_of(pc, trust); }
};

class Stack {
 public:
  // An uncaught C++ exception puts eight frames of the runtime inside the one that threw it.
  static constexpr size_t kFramesWithRegisters = 10;

  // A fault in either language's walk costs only the rest of that walk.
  void capture(pid_t thread, const Registers& registers, Deadline deadline);
  void clear();

  const Registers& registers() const { return registers_; }
  // Of the innermost frames, up to the first guess. A frame that has made a call has only its callee-saved ones right.
  const List<Registers, kFramesWithRegisters>& frame_registers() const { return frame_registers_; }
  bool is_unwound() const { return unwound_; }
  bool has_guesses() const { return guessed_; }
  const Kept<NativeFrame>& native() const { return native_; }
  const Kept<cpython::Frame>& python() const { return python_; }

  // Innermost first. Each visitor gets a frame, and how many of its language are left out after it.
  template <typename VisitNative, typename VisitPython>
  void for_each(VisitNative visit_native, VisitPython visit_python) const {
    size_t next = 0;
    for (size_t i = 0; i <= native_.size(); ++i) {
      for (; next < python_.size() && runner_[next] <= i; ++next)
        visit_python(python_[next], python_.omitted_after(next));
      if (i < native_.size()) visit_native(native_[i], native_.omitted_after(i));
    }
  }

 private:
  void walk_native(pid_t thread, Deadline deadline);
  void anchor_by_counting();
  void count_cold_evaluators();
  size_t find_runner(uint64_t anchor, size_t from) const;
  void merge();

  Registers registers_;
  List<Registers, kFramesWithRegisters> frame_registers_;
  bool unwound_;
  bool guessed_;
  size_t evaluators_;
  Kept<NativeFrame> native_;
  Kept<cpython::Frame> python_;
  size_t runner_[2 * Kept<cpython::Frame>::kAtEachEnd];  // for each Python frame, the native one that it precedes
};

}  // namespace segvcatch
