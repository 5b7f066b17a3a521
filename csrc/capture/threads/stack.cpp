#include "capture/threads/stack.h"

#include "cpython/interpreter.h"
#include "safe/guard.h"
#include "safe/soft_errors.h"
#include "unwind/modules.h"

namespace segvcatch {
namespace {

constexpr size_t kNowhere = SIZE_MAX;
constexpr size_t kFirstOuter = Kept<NativeFrame>::kAtEachEnd;
// Even when time has run out, a thread gets this many frames: they say what it was doing.
constexpr size_t kLeastFrames = 16;
constexpr size_t kFramesBetweenClockReadings = 256;

}  // namespace

void Stack::clear() {
  registers_ = {};
  frame_registers_.clear();
  unwound_ = guessed_ = false;
  evaluators_ = 0;
  native_.clear();
  python_.clear();
}

void Stack::capture(pid_t thread, const Registers& registers, Deadline deadline) {
  clear();
  registers_ = registers;
  const auto walk_python = [&] {
    for (const cpython::ThreadState& state : cpython::states_of(thread)) {
      const View problem = cpython::walk_frames(state.address, deadline, python_);
      if (!problem.empty()) soft_errors::add("python", problem, thread);
    }
  };
  if (!guard::run(walk_python)) soft_errors::add("python", "reading the Python frames faulted", thread);
  if (registers.sp() != 0 && !guard::run([&] { walk_native(thread, deadline); })) {
    soft_errors::add("unwind", "the unwinder faulted, so outer native frames are missing", thread);
  }
  if (cpython::layout.anchor == kByCounting) anchor_by_counting();
  merge();
}

void Stack::walk_native(pid_t thread, Deadline deadline) {
  Walker walker(registers_);
  for (size_t depth = 1;; ++depth) {
    NativeFrame frame = {walker.registers().pc(), walker.registers().sp(), 0, walker.trust(), false, evaluators_};
    frame.is_evaluator = cpython::is_counted_evaluator(frame.instruction());
    evaluators_ += static_cast<size_t>(frame.is_evaluator);
    guessed_ |= is_guess(frame.trust);
    native_.add(frame);
    if (registers_.complete && !guessed_) frame_registers_.add(walker.registers());
    if ((depth == kLeastFrames || depth % kFramesBetweenClockReadings == 0) && deadline.passed()) {
      return soft_errors::add("unwind", "time ran out before the outermost native frame", thread);
    }
    if (!walker.step()) break;
    native_[native_.size() - 1].caller_sp = walker.registers().sp();
  }
  unwound_ = walker.reached_start();
  if (!unwound_) soft_errors::add("unwind", "no caller was found for the last native frame", thread);
}

// An optimized build moves the evaluator's rare paths out of its symbol's range. Their frames keep its size.
void Stack::count_cold_evaluators() {
  const NativeFrame* known = nullptr;
  for (size_t i = 0; i < native_.size(); ++i) known = native_[i].is_evaluator ? &native_[i] : known;
  if (known == nullptr || native_.omitted() != 0) return;
  const auto resembles_evaluator = [known](const NativeFrame& frame) {
    return frame.caller_sp - frame.sp == known->caller_sp - known->sp &&
           modules::find(frame.pc) == modules::find(known->pc);
  };
  size_t alike = 0;
  for (size_t i = 0; i < native_.size(); ++i) alike += static_cast<size_t>(resembles_evaluator(native_[i]));
  if (alike != python_.size()) return;
  for (size_t i = 0, count = 0; i < native_.size(); ++i) {
    native_[i].evaluators_inside = count;
    native_[i].is_evaluator = resembles_evaluator(native_[i]);
    count += static_cast<size_t>(native_[i].is_evaluator);
  }
}

void Stack::anchor_by_counting() {
  if (evaluators_ < python_.size()) count_cold_evaluators();
  size_t at = 0;
  for (size_t i = 0; i < python_.size(); ++i) {
    const size_t depth = python_.depth_of(i);
    const auto is_inside = [depth](const NativeFrame& frame) {
      return frame.evaluators_inside + static_cast<size_t>(frame.is_evaluator) <= depth;
    };
    while (at < native_.size() && is_inside(native_[at])) ++at;
    if (at == native_.size()) return;
    const bool is_omitted = native_[at].evaluators_inside > depth;
    python_[i].anchor = is_omitted ? native_[at - 1].caller_sp : native_[at].sp;
  }
}

size_t Stack::find_runner(uint64_t anchor, size_t from) const {
  for (size_t i = from; i < native_.size(); ++i) {
    const bool follows_gap = i == kFirstOuter && native_.omitted() != 0;
    const uint64_t lowest = follows_gap ? native_[i - 1].caller_sp : native_[i].sp;
    if (anchor < lowest || anchor >= native_[i].caller_sp) continue;
    if (anchor < native_[i].sp || i + 1 == native_.size()) return i;
    // A signal frame leads from one stack to another, and what lies between the two is not its own.
    if (native_[i + 1].trust == Trust::kContext) continue;
    // A guess may have passed over the frame that holds the anchor.
    const bool may_run_python = modules::find(native_[i].pc) == modules::find(cpython::runtime.evaluator);
    return is_guess(native_[i + 1].trust) && !may_run_python ? i + 1 : i;
  }
  return kNowhere;
}

void Stack::merge() {
  size_t from = 0;
  for (size_t i = 0; i < python_.size(); ++i) {
    runner_[i] = find_runner(python_[i].anchor, from);
    if (runner_[i] != kNowhere) from = runner_[i];
  }
  // A frame whose runner is lost goes with the next outer one that has a place, or else last.
  size_t outer = native_.size();
  for (size_t i = python_.size(); i > 0; --i) {
    if (runner_[i - 1] == kNowhere) runner_[i - 1] = outer;
    outer = runner_[i - 1];
  }
}

}  // namespace segvcatch
