// The allocator's global and per-thread state.
#pragma once

#include <atomic>

#include "hunt/api.h"
#include "safe/sys.h"

extern "C" __attribute__((visibility("default"))) segvcatch::hunt::Ledger segvcatch_hunt_ledger;

namespace segvcatch::hunt {

static Ledger& ledger = segvcatch_hunt_ledger;
inline Options options;
inline std::atomic<bool> is_hunting;
inline std::atomic<pid_t> own_pid;

struct ThreadState {
  int64_t until_sample;  // blocks
  uint32_t interval;     // what `until_sample` started from
  uint32_t random;
  pid_t id;  // 0 until it is needed
  bool is_inside;
  bool is_importing;
};
// With any other model, a thread's first use of it may call malloc.
inline thread_local ThreadState this_thread __attribute__((tls_model("initial-exec")));

// What the thread allocates meanwhile, from a signal handler or within a call of ours, goes to the next allocator.
class Inside {
 public:
  Inside() : was_inside_(this_thread.is_inside) { set(true); }
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;
  ~Inside() { set(was_inside_); }

 private:
  static void set(bool is_inside) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    this_thread.is_inside = is_inside;
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }

  bool was_inside_;
};

inline pid_t thread_id() { return this_thread.id != 0 ? this_thread.id : this_thread.id = sys::tid(); }

inline uint64_t page_size() { return uint64_t{1} << ledger.page_bits; }
constexpr uint64_t round_down(uint64_t value, uint64_t unit) { return value & ~(unit - 1); }
constexpr uint64_t round_up(uint64_t value, uint64_t unit) { return round_down(value + unit - 1, unit); }

constexpr uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 29;
}

template <typename T>
T load(const T& place) {
  return __atomic_load_n(&place, __ATOMIC_ACQUIRE);
}

template <typename T, typename Value>
void store(T& place, Value value) {
  __atomic_store_n(&place, static_cast<T>(value), __ATOMIC_RELEASE);
}

}  // namespace segvcatch::hunt
