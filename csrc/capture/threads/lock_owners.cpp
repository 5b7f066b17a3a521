#include "capture/threads/lock_owners.h"

#include <linux/futex.h>
#include <pthread.h>

#include "capture/threads/tasks.h"
#include "safe/target.h"

namespace segvcatch {
namespace {

constexpr pid_t kLargestId = 1 << 22;  // the kernel's PID_MAX_LIMIT

// A futex says nothing of what it is part of, so each of these accepts only what has all the marks of its kind.

pid_t mutex_owner(uint64_t futex, uint32_t expected) {
  constexpr uint32_t kContended = 2;
  constexpr uint32_t kKindBits = 0x3f3;  // the type, and the flags for robustness, priority, sharing and elision
  struct {
    uint32_t lock, count;
    pid_t owner;
    uint32_t users, kind;
  } mutex = {};
  static_assert(offsetof(pthread_mutex_t, __data.__kind) == offsetof(decltype(mutex), kind));
  if (!memory::read(futex, mutex) || mutex.owner <= 0 || mutex.owner > kLargestId) return 0;
  // A robust or priority-inheriting mutex has its owner in the futex too.
  const bool is_locked = (mutex.lock == kContended && expected == kContended) ||
                         mutex.lock == (FUTEX_WAITERS | static_cast<uint32_t>(mutex.owner));
  return is_locked && mutex.users != 0 && mutex.users <= kLargestId && (mutex.kind & ~kKindBits) == 0 ? mutex.owner : 0;
}

// As of glibc 2.25. Readers are not recorded.
pid_t rwlock_writer(uint64_t futex) {
  constexpr uint32_t kWriteLocked = 3;
  struct Rwlock {
    uint32_t readers, writers, phase_futex, writers_futex, padding[2];
    pid_t writer;
  };
  for (const size_t offset : {offsetof(Rwlock, phase_futex), offsetof(Rwlock, writers_futex)}) {
    const auto lock = memory::get<Rwlock>(futex - offset);
    if ((lock.readers & kWriteLocked) == kWriteLocked && (lock.phase_futex & lock.writers_futex & 1) != 0 &&
        (lock.padding[0] | lock.padding[1]) == 0) {
      return lock.writer;
    }
  }
  return 0;
}

// pthread_join waits for the kernel to clear the thread's id, and that is never a private futex.
pid_t joined_thread(const SystemCall& call) {
  const auto id = static_cast<pid_t>(call.arguments[2]);
  return (call.arguments[1] & FUTEX_PRIVATE_FLAG) == 0 && memory::get<pid_t>(call.arguments[0]) == id ? id : 0;
}

bool is_thread(const Capture& capture, pid_t id) {
  return target.is_own() ? !tasks::is_gone(capture.event, id) : capture.workspace.threads.find(id) != nullptr;
}

cpython::LockOwner python_owner(const Stack& waiter, const SystemCall& call) {
  const uint64_t futex = call.arguments[0];
  if (const pid_t holder = call.has_timeout() ? cpython::find_gil_holder(futex) : 0) return {holder};
  const bool may_be_semaphore = static_cast<uint32_t>(call.arguments[2]) == 0;
  if (waiter.python().size() == 0 || !may_be_semaphore) return {};
  return cpython::find_lock_owner(waiter.python()[0], futex, waiter.registers().sp());
}

}  // namespace

cpython::LockOwner find_futex_owner(const Capture& capture, const Stack& waiter, const SystemCall& call) {
  const uint64_t futex = call.arguments[0];
  if (const pid_t owner = mutex_owner(futex, static_cast<uint32_t>(call.arguments[2])))
    return {target.thread_id(owner)};
  for (const pid_t inner_id : {joined_thread(call), rwlock_writer(futex)}) {
    const pid_t owner = target.thread_id(inner_id);
    if (owner > 0 && owner <= kLargestId && is_thread(capture, owner)) return {owner};
  }
  return python_owner(waiter, call);
}

}  // namespace segvcatch
