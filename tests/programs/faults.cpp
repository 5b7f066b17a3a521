// Ways to die, and states to die in. Tests call these through ctypes.
#include <assert.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <stdexcept>
#include <string>
#include <thread>

#define EXPORT extern "C" __attribute__((noipa))
#define NO_TAIL_CALL asm volatile("" ::: "memory")

using Work = void (*)();

static std::atomic<int> waiting{0};

EXPORT void write_at(volatile int* address) { *address = 7; }
EXPORT int read_at(volatile int* address) { return *address + 1; }

EXPORT void fault() {
  write_at(nullptr);
  NO_TAIL_CALL;
}

EXPORT void call(Work work) {
  work();
  NO_TAIL_CALL;
}

EXPORT void fault_after(void (*function)(void*, void*), void* first, void* second) {
  function(first, second);
  fault();
}

EXPORT int divide(int dividend, int divisor) { return dividend / divisor; }

EXPORT void illegal_instruction() {
#ifdef __x86_64__
  asm volatile("ud2");
#else
  asm volatile("udf 0");
#endif
}

EXPORT void breakpoint() {
#ifdef __x86_64__
  asm volatile("int3");
#else
  asm volatile("brk 1");
#endif
  NO_TAIL_CALL;
}

// Hand-written code with a frame of its own and no unwind table.
#ifdef __x86_64__
asm(".globl tableless; .type tableless, @function; tableless: sub $56, %rsp; call *%rdi; add $56, %rsp; ret;"
    ".size tableless, . - tableless");
#else
asm(".globl tableless; .type tableless, %function; tableless: stp x29, x30, [sp, -64]!; mov x29, sp; blr x0;"
    "ldp x29, x30, [sp], 64; ret; .size tableless, . - tableless");
#endif
extern "C" void tableless(Work);

EXPORT void fault_below_tableless_code() {
  tableless(fault);
  NO_TAIL_CALL;
}

// Aborts

EXPORT void check_positive(int workers) { assert(workers > 0); }

EXPORT void free_twice() {
  std::thread([] {}).join();  // malloc takes its lock only in a process that has had threads
  void* volatile blocks[] = {malloc(5000), malloc(5000)};
  free(blocks[0]);
  free(blocks[0]);
}

struct ShapeError : std::invalid_argument {
  using invalid_argument::invalid_argument;
};

struct OwnError : std::exception {
  std::string text = "a message in a field of its own";
  const char* what() const noexcept override { return text.c_str(); }
};

EXPORT void throw_standard() { throw std::out_of_range("index 9 of 4"); }
EXPORT void throw_derived() { throw ShapeError("expected 3 dimensions"); }
EXPORT void throw_own() { throw OwnError(); }
EXPORT void throw_literal() { throw "out of patience"; }
EXPORT void throw_number() { throw 42; }
EXPORT void throw_again() { std::rethrow_exception(std::make_exception_ptr(std::runtime_error("from a worker"))); }

EXPORT void abort_after_catching() {
  try {
    throw_standard();
  } catch (const std::exception&) {
  }
  abort();
}

// Broken stacks and heaps

EXPORT long descend(long depth) {
  volatile long kept[8] = {depth};
  return depth < 0 ? 0 : descend(depth + 1) + kept[0];
}

// Two functions, of which one has frames of changing size.
EXPORT long descend_unevenly(long depth);

EXPORT long descend_evenly(long depth) { return descend_unevenly(depth + 1) * depth; }

EXPORT long descend_unevenly(long depth) {
  auto* kept = static_cast<volatile char*>(__builtin_alloca(16 + depth / 5000 % 7 * 32));
  kept[0] = 1;
  return descend_evenly(depth) + kept[0];
}

EXPORT void overflow() {
  descend(0);
  NO_TAIL_CALL;
}

EXPORT void smash_own_frame(int byte) {
  char small[8];
  char* volatile start = small;
  memset(start, byte, 96);
  NO_TAIL_CALL;
}

EXPORT void smash(int byte) {
  volatile char room[256] = {};  // takes the damage that would otherwise reach ctypes' frames
  smash_own_frame(byte);
  room[0] = 1;
}

EXPORT void fault_with_heap_smashed(char* start, size_t size) {
  memset(start, 0xa5, size);
  fault();
  NO_TAIL_CALL;
}

EXPORT void fault_holding(const char* text) {
  volatile char copy[512];
  strncpy(const_cast<char*>(copy), text, sizeof copy);
  fault();
  NO_TAIL_CALL;
}

EXPORT void fault_with_no_memory() {
  for (size_t size = 1UL << 32; size >= 4096; size >>= 1) {
    while (mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED) continue;
  }
  for (void* volatile block = &waiting; block != nullptr;) block = malloc(24);
  fault();
  NO_TAIL_CALL;
}

// Threads

EXPORT void start_threads(Work work, int count) {
  while (count-- > 0) std::thread(call, work).detach();
}

EXPORT void run_in_thread(Work work) { std::thread(call, work).join(); }

EXPORT void wait_for_threads(int count) {
  while (waiting < count) usleep(1000);
  usleep(30000);  // from the count to the system call
}

EXPORT void nothing() {}

EXPORT void idle() {
  for (++waiting;;) pause();
}

EXPORT void spin() {
  for (++waiting;;) NO_TAIL_CALL;
}

EXPORT void idle_deaf() {
  const unsigned long all = ~0UL;
  syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, nullptr, sizeof all);
  idle();
  NO_TAIL_CALL;
}

EXPORT void block_every_signal() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, nullptr);
}

// A vfork parent waits as a thread in a driver does: neither a signal nor ptrace stops it.
EXPORT void stick_in_kernel() {
  const pid_t process = getpid();
  if (vfork() == 0) {
    syscall(SYS_close_range, 0, ~0U, 0);
    for (++waiting; getppid() == process;) usleep(10000);
    syscall(SYS_exit, 0);
  }
  NO_TAIL_CALL;
}

EXPORT void churn() {
  for (++waiting;;) run_in_thread(nothing);
}

EXPORT void fault_soon() {
  usleep(50000);
  fault();
  NO_TAIL_CALL;
}

EXPORT void fault_with_the_others() {
  for (++waiting; waiting < 6;) continue;
  fault();
  NO_TAIL_CALL;
}

EXPORT void hold_loader_lock() {
  dl_iterate_phdr(
      [](dl_phdr_info*, size_t, void*) {
        idle();
        return 0;
      },
      nullptr);
}

// Exits with status 0 as soon as the other thread's crash has begun, which shows in SIGTERM's action.
EXPORT void exit_once_crashing(void (*leave)(int)) {
  start_threads(fault, 1);
  for (struct sigaction action = {}; action.sa_handler == SIG_DFL;) sigaction(SIGTERM, nullptr, &action);
  leave(0);
}

EXPORT void fault_after_main_thread() {
  std::thread([] {
    usleep(100000);
    fault();
    NO_TAIL_CALL;
  }).detach();
  syscall(SYS_exit, 0);
}

EXPORT void fault_at_exit() { atexit(fault); }

// Other people's handlers

static void say(const char* text) { (void)!write(STDERR_FILENO, text, strlen(text)); }

EXPORT void handler_that_raises(int number) {
  say("the other handler ran\n");
  signal(number, SIG_DFL);
  raise(number);
}

EXPORT void handler_that_only_raises(int number) {
  say("the other handler ran\n");
  raise(number);
}

EXPORT void handler_that_resets(int number) {
  say("the other handler ran\n");
  signal(number, SIG_DFL);
}

EXPORT void handler_that_returns(int) { say("the other handler ran\n"); }

EXPORT void handler_that_aborts(int) {
  say("the other handler ran\n");
  abort();
}

EXPORT void handler_that_faults(int) {
  fault();
  NO_TAIL_CALL;
}

static struct sigaction displaced;

EXPORT void handler_that_chains_without_context(int number) {
  say("the other handler ran\n");
  reinterpret_cast<void (*)(int, long, long)>(displaced.sa_handler)(number, 1, 2);
  NO_TAIL_CALL;
}

EXPORT void install(int number, void (*handler)(int), int flags) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = flags;
  sigaction(number, &action, &displaced);
}

EXPORT void query(int number, void** handler, int* flags) {
  struct sigaction action = {};
  sigaction(number, nullptr, &action);
  *handler = reinterpret_cast<void*>(action.sa_handler);
  *flags = action.sa_flags & (SA_SIGINFO | SA_ONSTACK | SA_RESETHAND | SA_NODEFER | SA_RESTART);
}

EXPORT void use_alternate_stack(void* start, size_t size) {
  const stack_t stack = {start, 0, size};
  sigaltstack(&stack, nullptr);
}
