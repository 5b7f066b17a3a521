#include "cpython/locks.h"

#include <utility>

#include "cpython/interpreter.h"
#include "cpython/locals.h"
#include "cpython/with_blocks.h"
#include "safe/maps.h"

namespace segvcatch::cpython {
namespace {

using memory::get;

const ThreadState* state_of_pthread(uint64_t pthread) {
  const ThreadStates states = states_of(thread_id_of(pthread));
  return states.first != states.last && states.first->pthread == pthread ? states.first : nullptr;
}

pid_t thread_of(uint64_t pthread) {
  const ThreadState* state = state_of_pthread(pthread);
  return state != nullptr ? state->thread : 0;
}

// The attribute is an int, as threading.get_ident() gives it.
pid_t thread_in_attribute(Object object, View name) {
  int64_t pthread = 0;
  return read_int(attribute_of(object, name), pthread) ? thread_of(pthread) : 0;
}

// The waits that are written in Python, each with the class of `self` and the attribute that names the owner.
struct WaitingMethod {
  View function;
  View type;
  View owner;
};

constexpr WaitingMethod kWaitingMethods[] = {
    {"join", "Thread", "_ident"},
    {"_wait_for_tstate_lock", "Thread", "_ident"},
    {"acquire", "_ModuleLock", "owner"},
    {"acquire", "_RLock", "_owner"},
};

LockOwner owner_named(uint64_t pthread, bool is_stream = false) {
  const pid_t thread = thread_of(pthread);
  return {thread, thread == 0 && pthread != 0, is_stream};
}

bool is_buffered_file(Object object) {
  constexpr View kTypes[] = {"_io.BufferedWriter", "_io.BufferedReader", "_io.BufferedRandom"};
  return std::any_of(std::begin(kTypes), std::end(kTypes),
                     [=](View name) { return base_named(type_of(object), name); });
}

// A lock of multiprocessing names the last thread of this process that took it. Any process may release one that is not
// recursive, so only a recursive one's count says that the thread still has it.
LockOwner owner_between_processes(uint64_t fields) {
  struct {
    uint64_t semaphore, last_thread;
    int count, most, kind;
  } lock = {};
  constexpr int kRecursive = 0;
  memory::read(fields, lock);
  return {lock.kind == kRecursive && lock.count > 0 ? thread_of(lock.last_thread) : 0};
}

// Up to 3.13, an RLock points to a semaphore and then names its owner. So do the FastRLock of h5py and CuPy, and
// further in a buffered file. The object is found through the frames of its `acquire`, since compiled code may have
// called that.
LockOwner find_named_owner(uint64_t semaphore, uint64_t stack_pointer) {
  constexpr uint64_t kBufferedFileBytes = 192;
  uint64_t words[96] = {};  // twice the depth of those frames
  memory::read_some(stack_pointer, words, sizeof words);
  const uint64_t mutex = get(semaphore - kWord);
  for (const uint64_t word : words) {
    const Mapping* mapping = word % kWord == 0 ? maps::find(word) : nullptr;
    if (mapping == nullptr || (mapping->start <= stack_pointer && stack_pointer < mapping->end)) continue;
    const uint64_t fields = word + layout.object.header_bytes;
    if (get(fields) == semaphore && type_of(word) != 0) {
      if (has_type_named(word, "_thread.lock")) break;
      if (has_type_named(word, "_multiprocessing.SemLock")) return owner_between_processes(fields);
      return has_type_named(word, "_thread.RLock") ? owner_named(get(fields + kWord))
                                                   : LockOwner{thread_of(get(fields + kWord))};
    }
    if (!is_buffered_file(word)) continue;
    for (uint64_t at = fields; at < fields + kBufferedFileBytes; at += kWord) {
      if (get(at) == semaphore || (get(at) == mutex && maps::find(mutex) != nullptr))
        return owner_named(get(at + kWord), true);
    }
  }
  return {};
}

// Later it holds a PyMutex and then its owner. A waiter keeps the mutex's address just before its own semaphore.
LockOwner find_recursive_mutex_owner(uint64_t semaphore) {
  const uint64_t mutex = get(semaphore - kWord);
  const bool is_rlock = base_named(type_of(mutex - layout.object.header_bytes), "_thread.RLock") != 0;
  return is_rlock ? owner_named(get(mutex + kWord)) : LockOwner{};
}

struct HeldLock {
  Object lock;
  pid_t thread;
};

List<HeldLock, 256> held_locks;
bool are_held_locks_loaded;

Object lock_within(Object object) {
  return base_named(type_of(object), "Condition") != 0 ? attribute_of(object, "_lock") : object;
}

void add_held_locks(const ThreadState& state, Deadline deadline) {
  static Kept<Frame> frames;
  frames.clear();
  walk_frames(state.address, deadline, frames, Kept<Frame>::kAtEachEnd);
  // A thread that waits on a condition has let go of its lock.
  Object released = 0;
  for (size_t i = 0; i < frames.size() && !deadline.passed(); ++i) {
    if (i < 2 && str_equals(get(frames[i].code + layout.code.name), "wait") && released == 0)
      released = lock_within(local_in_slot(frames[i], 0).value);
    Entered entered;
    find_entered(frames[i], i != 0 ? &frames[i - 1] : nullptr, false, entered);
    for (const Object object : entered) {
      const Object lock = lock_within(object);
      if (lock != released && has_type_named(lock, "_thread.lock")) held_locks.add({lock, state.thread});
    }
  }
}

// Up to 3.12 a lock points to its semaphore, and later it starts with its mutex.
pid_t find_thread_inside_with(uint64_t semaphore) {
  if (!std::exchange(are_held_locks_loaded, true)) {
    held_locks.clear();
    const Deadline deadline = Deadline::after(250 * kMillisecond);
    for (const ThreadState& state : all_states()) {
      if (!deadline.passed()) add_held_locks(state, deadline);
    }
  }
  pid_t holder = 0;
  for (const HeldLock& held : held_locks) {
    const uint64_t fields = held.lock + layout.object.header_bytes;
    if (get(fields) != semaphore && get(semaphore - kWord) != fields) continue;
    if (holder != 0 && holder != held.thread) return 0;  // one of them has released it by hand
    holder = held.thread;
  }
  return holder;
}

}  // namespace

// The GIL keeps its last holder, the flag `locked` and a counter just before its condition variable.
pid_t find_gil_holder(uint64_t futex) {
  uint64_t words[9] = {};
  memory::read(futex / kWord * kWord - sizeof words, words);
  for (size_t i = 0; i + 1 < std::size(words); ++i) {
    if (static_cast<uint32_t>(words[i + 1]) != 1 || maps::find(words[i]) == nullptr) continue;
    const ThreadState* state = state_of_pthread(get(words[i] + layout.thread.pthread));
    if (state != nullptr && state->address == words[i] && state->holds_gil) return state->thread;
  }
  return 0;
}

LockOwner find_lock_owner(const Frame& innermost, uint64_t futex, uint64_t stack_pointer) {
  const Object function = get(innermost.code + layout.code.name);
  const Object self = local_in_slot(innermost, 0).value;
  for (const WaitingMethod& method : kWaitingMethods) {
    if (str_equals(function, method.function) && base_named(type_of(self), method.type) != 0)
      return {thread_in_attribute(self, method.owner)};
  }
  // Idle threads wait here by the hundred.
  if (str_equals(function, "wait") && base_named(type_of(self), "Condition") != 0) return {};
  for (const LockOwner& owner : {find_recursive_mutex_owner(futex), find_named_owner(futex, stack_pointer)}) {
    if (owner.thread != 0 || owner.is_gone) return owner;
  }
  return {find_thread_inside_with(futex)};
}

void forget_held_locks() { are_held_locks_loaded = false; }

uint64_t semaphore_between_processes(Object lock) {
  const Object native = attribute_of(lock, "_semlock");
  return has_type_named(native, "_multiprocessing.SemLock") ? get(native + layout.object.header_bytes) : 0;
}

}  // namespace segvcatch::cpython
