#include "cpython/interpreter.h"

#include "safe/soft_errors.h"
#include "safe/target.h"

namespace segvcatch::cpython {
namespace {

using memory::get;

constexpr size_t kMaxInterpreters = 4096;

List<ThreadState, 1 << 16> states;

bool holds_gil(uint64_t state) {
  if (runtime.gil_holder_at != 0) return get(runtime.gil_holder_at) == state;
  return (get<uint32_t>(state + layout.thread.status) & layout.thread.holds_gil_bits) != 0;
}

void add_states_of(uint64_t interpreter) {
  const size_t start = states.size();
  uint64_t mark = 0;  // moves at each power of two, so that a loop comes back to it
  uint64_t state = get(interpreter + runtime.first_thread);
  for (size_t count = 1; state != 0 && state != mark && !states.full(); ++count) {
    const uint64_t pthread = get(state + layout.thread.pthread);
    states.add({thread_id_of(pthread), states.size(), state, pthread, holds_gil(state), 0, true});
    if ((count & (count - 1)) == 0) mark = state;
    state = get(state + layout.thread.next);
  }
  if (state == 0) return;
  soft_errors::add("python", "the list of Python's threads has no end, so some may lack their Python frames");
  std::sort(states.begin() + start, states.end(), [](auto& a, auto& b) { return a.address < b.address; });
  for (size_t i = start + 1; i < states.size(); ++i) {
    if (states[i].address == states[i - 1].address) states[i].thread = 0;
  }
}

bool by_thread(const ThreadState& a, const ThreadState& b) { return a.thread < b.thread; }

}  // namespace

bool is_counted_evaluator(uint64_t instruction) { return instruction - runtime.evaluator < attachment.evaluator_size; }

View run_state() {
  uint64_t interpreter = 0;
  if (!is_attached() || !memory::read(runtime.first_interpreter_at, interpreter)) return {};
  if (interpreter == 0) return "finalized";
  return get(runtime.finalizing_at) != 0 ? "finalizing" : "running";
}

void load_thread_states() {
  states.clear();
  uint64_t interpreter = is_attached() ? get(runtime.first_interpreter_at) : 0;
  for (size_t i = 0; i < kMaxInterpreters && interpreter != 0; ++i) {
    add_states_of(interpreter);
    interpreter = get(interpreter + runtime.next_interpreter);
  }
  std::sort(states.begin(), states.end(),
            [](auto& a, auto& b) { return a.thread != b.thread ? a.thread < b.thread : a.order < b.order; });
}

// threading._active maps each pthread_t to its Thread.
void load_thread_objects() {
  if (states.empty()) return;
  DictItems active = DictItems::of_dict(module_global("threading", "_active"));
  for (Object key = 0, thread = 0; active.next(key, thread);) {
    int64_t pthread = 0;
    if (!read_int(key, pthread)) continue;
    const ThreadStates found = states_of(thread_id_of(pthread));
    if (found.first == found.last) continue;
    ThreadState& state = states[found.first - states.begin()];
    int64_t is_daemon = 0;
    state.name = DictItems::of_attributes(thread).find("_name");
    state.is_daemon = !read_int(DictItems::of_attributes(thread).find("_daemonic"), is_daemon) || is_daemon != 0;
  }
}

// A new state goes to the head of its interpreter's list, and often gets the address of one that has ended.
uint64_t newest_states_mark() {
  uint64_t mark = 0;
  uint64_t interpreter = is_attached() ? get(runtime.first_interpreter_at) : 0;
  for (size_t i = 0; i < kMaxInterpreters && interpreter != 0; ++i) {
    const uint64_t state = get(interpreter + runtime.first_thread);
    mark += state ^ static_cast<uint64_t>(thread_id_of(get(state + layout.thread.pthread))) << 40;
    interpreter = get(interpreter + runtime.next_interpreter);
  }
  return mark;
}

pid_t thread_id_of(uint64_t pthread) { return target.thread_id(get<pid_t>(pthread + attachment.thread_id_offset)); }

ThreadStates all_states() { return {states.begin(), states.end()}; }

ThreadStates states_of(pid_t thread) {
  const auto [first, last] =
      std::equal_range(states.begin(), states.end(), ThreadState{thread, 0, 0, 0, false, 0, false}, by_thread);
  return {first, last};
}

}  // namespace segvcatch::cpython
