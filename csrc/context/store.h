// What the program tells us about its work: context values and breadcrumbs.
//
// A record is filled while it is hidden and shown by one store, so a crash at any instruction finds it whole or
// not at all. Writers take a spin lock. Readers take none, and may be used in a signal handler.
#pragma once

#include <atomic>

#include "context/pace.h"

namespace segvcatch::context {

// Longer text is cut, and ends with "...".
template <size_t Capacity>
class ShortText {
 public:
  void assign(View text) {
    size_ = std::min(text.size(), Capacity);
    std::copy_n(text.data(), size_, data_);
    if (text.size() <= Capacity) return;
    for (size_ -= 3; size_ > 0 && (data_[size_] & 0xc0) == 0x80;) --size_;  // not within a character
    size_ = std::fill_n(data_ + size_, 3, '.') - data_;
  }
  View view() const { return {data_, std::min(size_, Capacity)}; }

 private:
  size_t size_;
  char data_[Capacity];
};

enum class Kind : uint8_t { kNone, kBool, kWhole, kReal, kText };

struct Value {
  Kind kind;
  int64_t whole;
  double real;
};

// Each asyncio task and greenlet runs in a contextvars.Context of its own, which tells it from the thread's others.
struct Task {
  uint64_t context;
  uint64_t current_at;    // where the thread state points to the Context that it is running
  uint64_t outer_offset;  // where a Context points to the one from which it was entered
};

struct Entry {
  uint64_t pthread;   // 0 for the whole process
  bool is_inherited;  // it was set before the fork that made this process
  Task task;          // that opened the block
  Value value;
  ShortText<64> key;
  ShortText<1024> text;
};

struct Breadcrumb {
  Microseconds time;
  ShortText<496> message;
};

// Sets a value for the whole process. A value of Kind::kNone removes it.
void set(View key, Value value, View text);

// The values that one `with` block has set, as a list through their records.
using Scope = uint32_t;
constexpr Scope kEmptyScope = 0;
void push(Scope& scope, const Task& task, View key, Value value, View text);
// The first entry of an exception's traceback, as a block saw it. Its addresses alone are soon used again.
struct Unwinding {
  uint64_t traceback;
  uint64_t frame;
  int instruction;

  bool operator==(const Unwinding& other) const {
    return traceback == other.traceback && frame == other.frame && instruction == other.instruction;
  }
};

// Ends the calling task's latest value, or else anyone's. One that an exception ends is kept for that one's dump.
void pop(Scope& scope, uint64_t task_context = 0, const Unwinding* by_exception = nullptr);

void add_breadcrumb(View message, bool is_progress);
void after_fork();

// Visits the latest value of each key, of one thread and perhaps of the process too. A thread's value wins.
// The blocks of a task that is not running are left out.
void for_each_entry(uint64_t pthread, bool with_process, void (*visit)(const Entry&, void*), void* argument);
void for_each_breadcrumb(void (*visit)(const Breadcrumb&, void*), void* argument);  // oldest first
bool has_entries(uint64_t pthread);
bool has_dropped_entries();
const Pace& pace();                         // of the main thread's calls
uint64_t count_calls_of(uint64_t pthread);  // another thread's, roughly: it changes with each

// Makes the values that this exception ended count among the process's in `for_each_entry`, until they are forgotten.
void restore_unwound(const Unwinding& unwinding);
void forget_restored();

}  // namespace segvcatch::context
