#include "cpython/locks.h"

#include "cpython/interpreter.h"
#include "cpython/locals.h"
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

// Up to 3.13, an RLock points to a semaphore and then names its owner. So does the FastRLock of h5py and CuPy. The
// object is found through the frames of its `acquire`, since compiled code may have called that.
pid_t find_rlock_owner(uint64_t semaphore, uint64_t stack_pointer) {
  uint64_t words[96] = {};  // twice the depth of those frames
  memory::read_some(stack_pointer, words, sizeof words);
  for (const uint64_t word : words) {
    const Mapping* mapping = word % kWord == 0 ? maps::find(word) : nullptr;
    if (mapping == nullptr || (mapping->start <= stack_pointer && stack_pointer < mapping->end)) continue;
    const uint64_t fields = word + layout.object.header_bytes;
    if (get(fields) == semaphore && type_of(word) != 0) return thread_of(get(fields + kWord));
  }
  return 0;
}

// Later it holds a PyMutex and then its owner. A waiter keeps the mutex's address just before its own semaphore.
pid_t find_recursive_mutex_owner(uint64_t semaphore) {
  const uint64_t mutex = get(semaphore - kWord);
  return base_named(type_of(mutex - layout.object.header_bytes), "_thread.RLock") != 0 ? thread_of(get(mutex + kWord))
                                                                                       : 0;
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

pid_t find_lock_owner(const Frame& innermost, uint64_t futex, uint64_t stack_pointer) {
  const Object function = get(innermost.code + layout.code.name);
  const Object self = local_in_slot(innermost, 0).value;
  for (const WaitingMethod& method : kWaitingMethods) {
    if (str_equals(function, method.function) && base_named(type_of(self), method.type) != 0)
      return thread_in_attribute(self, method.owner);
  }
  // Idle threads wait here by the hundred.
  if (str_equals(function, "wait") && base_named(type_of(self), "Condition") != 0) return 0;
  const pid_t owner = find_recursive_mutex_owner(futex);
  return owner != 0 ? owner : find_rlock_owner(futex, stack_pointer);
}

}  // namespace segvcatch::cpython
