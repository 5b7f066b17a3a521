#include "sampling/running_stack.h"

namespace segvcatch::watch {
namespace {

using Frames = Kept<cpython::Frame>;

// In a loop of nothing but calls, about every other walk is torn.
constexpr int kMostAttempts = 40;
// A crash waits only a moment for the readers that the walks use. This many frames take some tens of milliseconds.
constexpr size_t kMostFrames = 1 << 17;

bool is_generator(const cpython::Frame& frame) {
  constexpr uint32_t kFlags = 0x20 | 0x80 | 0x200;  // CO_GENERATOR, CO_COROUTINE and CO_ASYNC_GENERATOR
  return (memory::get<uint32_t>(frame.code + cpython::layout.code.flags) & kFlags) != 0;
}

size_t count_shared_outer_frames(const Frames& a, const Frames& b) {
  size_t count = 0;
  for (; count < std::min(a.size(), b.size()); ++count) {
    // The inner part of so deep a stack does not line up.
    if (count == Frames::kAtEachEnd && a.omitted() + b.omitted() != 0) return SIZE_MAX;
    const cpython::Frame& one = a[a.size() - 1 - count];
    const cpython::Frame& other = b[b.size() - 1 - count];
    if (one.address != other.address || one.code != other.code) break;
  }
  return count;
}

}  // namespace

void RunningStack::clear() {
  latest_ = dropped_ = 0;
  walks_[latest_].clear();
}

bool RunningStack::read(uint64_t thread_state, int walks) {
  clear();
  // On a busy machine a shorter time would cut a stack short, which looks like a change.
  const Deadline deadline = Deadline::after(kSecond);
  bool is_empty = true;
  int agreeing = 0;
  size_t shared = SIZE_MAX;
  size_t walked = 0;
  for (int attempt = 0; attempt < kMostAttempts && walked < kMostFrames && !deadline.passed(); ++attempt) {
    memory::forget_cache();
    Frames& next = walks_[1 - latest_];
    next.clear();
    const bool is_whole = cpython::walk_frames(thread_state, deadline, next, kMostFrames).empty();
    walked += next.size() + next.omitted();
    is_empty &= is_whole && next.size() == 0;
    if (next.size() == 0) continue;
    // Native code can be a generator's only caller, so one is believed if nothing else turns up.
    const bool is_cut = attempt < kMostAttempts - walks && is_generator(next[next.size() - 1]);
    if (!is_whole || is_cut) {
      if (agreeing == 0) latest_ = 1 - latest_;
      continue;
    }
    if (agreeing++ != 0) shared = std::min(shared, count_shared_outer_frames(frames(), next));
    if (shared == 0) agreeing = 1, shared = SIZE_MAX;
    latest_ = 1 - latest_;
    if (agreeing == walks) {
      dropped_ = next.omitted() == 0 ? next.size() - std::min(shared, next.size()) : 0;
      return true;
    }
  }
  return is_empty;
}

}  // namespace segvcatch::watch
