#include "cpython/position.h"

#include "cpython/exceptions.h"
#include "cpython/locals.h"
#include "cpython/trainers.h"

namespace segvcatch::cpython {
namespace {

using memory::get;
using Kind = Counter::Kind;

constexpr size_t kFramesSearched = 64;  // from the outermost, near which a training loop is

Counter named(Kind kind, View name, int64_t value) {
  Counter counter = {kind, value, {}, false};
  Text(counter.name, sizeof counter.name).add(name);
  return counter;
}

bool calls_fork(const Frame& frame) {
  constexpr int64_t kMaxNames = 256;
  const Object names = get(frame.code + layout.code.names);
  for (int64_t i = 0; i < std::min(size_of(names), kMaxNames); ++i) {
    if (str_equals(item_of(names, i), "fork")) return true;
  }
  return false;
}

// A dataset's loops are not the training's.
bool is_loading(const Frame& frame) {
  return runs_method(frame, "_BaseDatasetFetcher", "fetch") ||
         (runs_function(frame, "_worker_loop") && file_ends_with(frame, "/_utils/worker.py"));
}

// While a loop waits for an epoch's first batch, its target is still that of the epoch before. The DataLoader's
// iterator tells, though a wrapper such as Accelerate's may be one batch ahead.
bool is_from_earlier_epoch(const Counter& counter, const CallChain& chain, size_t index) {
  constexpr size_t kMaxWrappers = 6;
  for (size_t i = index; counter.awaits_item && i > 0 && index - i < kMaxWrappers; --i) {
    const Frame& callee = chain.frames[i - 1];
    const bool is_iterator = runs_method(callee, "_BaseDataLoaderIter", "__next__");
    if (int64_t given = 0; is_iterator && read_int(attribute_of(first_argument(callee), "_num_yielded"), given))
      return given == 0 || (given == 1 && counter.value > 1);
    if (runs_method(callee, "DataLoader", "__iter__")) return true;
  }
  return false;
}

}  // namespace

void CallChain::load_traceback(Object exception) {
  Kept<TracebackEntry> entries;
  entries.clear();
  walk_traceback(exception, entries);
  clear();
  for (size_t i = entries.size(); i > 0; --i) add(entries[i - 1].frame(), entries[i - 1].instruction);
}

// A forked child has its parent's frames too, which stand still at the fork.
size_t Position::count_own_frames(const CallChain& chain) const {
  const Kept<Frame>& frames = chain.frames;
  for (size_t i = 0; i < frames.size(); ++i) {
    if (runs_function(frames[i], "_bootstrap") && file_ends_with(frames[i], "/multiprocessing/process.py")) return i;
  }
  for (size_t i = 0; is_forked_ && i < frames.size(); ++i) {
    if (calls_fork(frames[i])) return i;
  }
  return frames.size();
}

bool Position::read_framework(const Frame& frame) {
  decltype(checkpoint_) path;
  const auto progress = read_trainer(frame, path);
  if (!progress || !progress->step) return false;
  framework_ = progress->framework;
  epoch_ = progress->epoch ? named(Kind::kEpoch, "epoch", *progress->epoch) : Counter{};
  steps_.clear();
  steps_.add(named(Kind::kStep, "step", *progress->step));
  checkpoint_.clear();
  checkpoint_.add(path.view());
  return true;
}

void Position::read_loops(const CallChain& chain, size_t index, Object& looping_object) {
  const Frame& frame = chain.frames[index];
  Counters counters;
  if (!read_loop_counters(frame, chain.offsets[index], counters)) return;
  for (const Counter& counter : counters) {
    if (counter.kind == Kind::kEpoch && epoch() == nullptr) epoch_ = counter;
    if (counter.kind == Kind::kStep && !is_from_earlier_epoch(counter, chain, index)) steps_.add(counter);
  }
  const Object self = local_named(frame, "self");
  if (looping_object == 0 && attribute_of(self, "global_step") != 0) looping_object = self;
  if (!counters.empty() && checkpoint_.size() == 0) add_accelerate_checkpoint(frame, checkpoint_);
}

// Another method than the loop's often counts it. No other name is as sure: `self.epoch` may be how many there are.
void Position::add_global_step(Object object) {
  const auto is_global = [](const Counter& counter) { return ends_with(counter.name, "global_step"); };
  int64_t value = 0;
  if (std::none_of(steps_.begin(), steps_.end(), is_global) && read_int(attribute_of(object, "global_step"), value))
    steps_.add(named(Kind::kStep, "self.global_step", value));
}

void Position::read(const CallChain& chain) {
  if (!framework_.empty()) return;
  const size_t own = count_own_frames(chain);
  const size_t innermost = own - std::min(own, kFramesSearched);
  // A subclass may wrap the framework's method.
  for (size_t i = innermost; i < own; ++i) {
    if (read_framework(chain.frames[i])) return;
  }
  // Once a loop counts steps, those within it are of a model, a solver or an evaluation.
  Object looping_object = 0;
  for (size_t i = own; i > innermost && !has_step() && !is_loading(chain.frames[i - 1]); --i)
    read_loops(chain, i - 1, looping_object);
  add_global_step(looping_object);
}

}  // namespace segvcatch::cpython
