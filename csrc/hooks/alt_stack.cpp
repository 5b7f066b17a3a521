#include "hooks/alt_stack.h"

#include <sys/auxv.h>
#include <sys/mman.h>

#include <atomic>

#include "safe/memory.h"
#include "safe/sys.h"

namespace segvcatch::alt_stack {
namespace {

// Other runtimes' handlers run on it too, and this is what the most demanding of them, wasmtime, asks for.
// It is address space only, until a signal comes.
constexpr size_t kStackBytes = 256 << 10;
constexpr size_t kPooledStacks = 64;
constexpr int kInstallGuard = 102;  // MADV_GUARD_INSTALL, from Linux 6.13: a guard page that takes no mapping

using Routine = void* (*)(void*);

struct RoutineCount {
  std::atomic<Routine> routine;
  std::atomic<int> running;
};

// Kept apart from the stack's own pages, so that a thread that gets no signal touches none of them.
struct Stack {
  char* mapping;
  Routine routine;
  void* argument;
  RoutineCount* count;
  masks::Belief belief;
};

std::atomic<Stack*> pool[kPooledStacks];
RoutineCount counts[64];
pthread_key_t key;  // its destructor runs however the thread ends
bool has_key;
size_t guard_bytes;

Stack* acquire() {
  for (std::atomic<Stack*>& slot : pool) {
    if (slot.load(std::memory_order_relaxed) == nullptr) continue;
    if (Stack* stack = slot.exchange(nullptr)) return stack;
  }
  void* mapping = mmap(nullptr, guard_bytes + kStackBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  if (madvise(mapping, guard_bytes, kInstallGuard) != 0) mprotect(mapping, guard_bytes, PROT_NONE);
  auto* stack = new (std::nothrow) Stack{static_cast<char*>(mapping), nullptr, nullptr, nullptr, {}};
  if (stack == nullptr) munmap(mapping, guard_bytes + kStackBytes);
  return stack;
}

void forget_thread(Stack* stack) {
  if (stack->count != nullptr) --stack->count->running;
  stack->count = nullptr;
  stack->belief = {};
}

void destroy(Stack* stack) {
  munmap(stack->mapping, guard_bytes + kStackBytes);
  delete stack;
}

void release(Stack* stack) {
  forget_thread(stack);
  for (std::atomic<Stack*>& slot : pool) {
    Stack* empty = nullptr;
    if (slot.load(std::memory_order_relaxed) == nullptr && slot.compare_exchange_strong(empty, stack)) return;
  }
  destroy(stack);
}

void on_thread_exit(void* pointer) {
  auto* stack = static_cast<Stack*>(pointer);
  const stack_t none = {nullptr, SS_DISABLE, 0};
  stack_t was = {};
  if (sys::call(SYS_sigaltstack, &none, &was) != 0) return;  // a handler that runs on it is ending the thread
  const bool was_anothers = (was.ss_flags & SS_DISABLE) == 0 && was.ss_sp != stack->mapping + guard_bytes;
  if (was_anothers) sys::call(SYS_sigaltstack, &was, 0);
  release(stack);
}

Stack* own_stack() { return has_key ? static_cast<Stack*>(pthread_getspecific(key)) : nullptr; }

bool use(Stack* stack) {
  const stack_t ours = {stack->mapping + guard_bytes, 0, kStackBytes};
  if (pthread_setspecific(key, stack) == 0 && sys::call(SYS_sigaltstack, &ours, 0) == 0) return true;
  pthread_setspecific(key, nullptr);
  release(stack);
  return false;
}

// A tail call, so that no frame of ours stays under the thread's own.
void* start_thread(void* pointer) {
  auto* stack = static_cast<Stack*>(pointer);
  const Routine routine = stack->routine;
  void* argument = stack->argument;
  if (use(stack)) masks::open_faults(stack->belief);
  return routine(argument);
}

RoutineCount* count_start_of(Routine routine) {
  for (RoutineCount& count : counts) {
    Routine known = count.routine.load(std::memory_order_relaxed);
    if (known == nullptr && count.routine.compare_exchange_strong(known, routine)) known = routine;
    if (known != routine) continue;
    ++count.running;
    return &count;
  }
  return nullptr;
}

}  // namespace

void give_to_this_thread() {
  guard_bytes = getauxval(AT_PAGESZ);
  if (!has_key) has_key = pthread_key_create(&key, on_thread_exit) == 0;
  stack_t current = {};
  if (!has_key || sys::call(SYS_sigaltstack, 0, &current) != 0 || (current.ss_flags & SS_DISABLE) == 0) return;
  Stack* stack = own_stack();
  if (stack == nullptr) stack = acquire();
  if (stack != nullptr) use(stack);
}

int hooked_pthread_create(pthread_t* thread, const pthread_attr_t* attributes, Routine routine, void* argument) {
  const int saved_errno = errno;
  Stack* stack = has_key ? acquire() : nullptr;
  errno = saved_errno;
  if (stack != nullptr) {
    const masks::Belief* inherited = belief();
    *stack = {stack->mapping, routine, argument, count_start_of(routine),
              inherited != nullptr ? *inherited : masks::Belief{}};
    if (real_pthread_create(thread, attributes, start_thread, stack) == 0) return 0;
    // It may have failed for want of the very memory that the alternate stack took.
    forget_thread(stack);
    destroy(stack);
  }
  return real_pthread_create(thread, attributes, routine, argument);
}

masks::Belief* belief() {
  Stack* stack = own_stack();
  return stack != nullptr ? &stack->belief : nullptr;
}

void after_fork(ForkRecord& record) {
  const Stack* own = own_stack();
  for (RoutineCount& count : counts) {
    const int survivors = own != nullptr && own->count == &count ? 1 : 0;
    const auto start = reinterpret_cast<uint64_t>(count.routine.load());
    const bool is_new = std::count(record.thread_starts.begin(), record.thread_starts.end(), start) == 0;
    if (count.running.exchange(survivors) > survivors && is_new) record.thread_starts.add(start);
  }
}

}  // namespace segvcatch::alt_stack
