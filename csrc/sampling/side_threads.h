// The Python threads other than the main one. Those that are busy or awaited do the job; the rest prove nothing.
#pragma once

#include "sampling/awaited_threads.h"
#include "sampling/thread_sampler.h"

namespace segvcatch::watch {

class SideThreads {
 public:
  void clear();
  bool is_empty() const { return lists_[current_].empty(); }

  // Takes in the threads that have started, and gives `main` its states.
  void update_list(SampledThread& main);
  // Finds those that have run, and notes what they share with the main thread.
  void measure(ThreadSampler& sampler);

  // The rest are for after `measure`. `awaited` holds the main thread's wait; it is a copy, since it grows.
  bool has_moved(ThreadSampler& sampler, AwaitedThreads awaited);
  // Whether one serves: any, or else one that is joined.
  bool is_serving(ThreadSampler& sampler, const AwaitedThreads* joined);

 private:
  enum class Serves : uint8_t { kUnknown, kNo, kYes };

  struct Thread : SampledThread {
    Microseconds excess;      // of its processor time, over what a tracker may use
    Microseconds last_light;  // when it last used no more than that
    bool has_run;             // since it was last judged
    bool is_busy, is_awaited;
    Serves serves;
    uint8_t times_shared;
  };

  using Threads = List<Thread, 4096>;

  Threads& threads() { return lists_[current_]; }
  void find_awaited(ThreadSampler& sampler, AwaitedThreads& awaited);

  Threads lists_[2];  // by id
  size_t current_;
  uint64_t mark_;
  Microseconds measured_;
};

}  // namespace segvcatch::watch
