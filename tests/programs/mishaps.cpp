// Goes wrong in each way that a finding explains, and in ways that only look like those.
#include <assert.h>
#include <dlfcn.h>
#include <fenv.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <thread>

// Every function keeps its own frame and its own name.
#define EXPORT extern "C" __attribute__((noipa, optimize("no-optimize-sibling-calls")))

using Task = void (*)();

EXPORT long load_from(const long* address) { return *address; }
EXPORT void store_to(long* address) { *address = 7; }
EXPORT void write_null() { store_to(nullptr); }
EXPORT long load_element(const long* array, long index) { return array[index]; }
EXPORT size_t measure(const char* text) { return strlen(text); }
EXPORT void invoke(Task task) { task(); }
EXPORT void edit_literal() { store_to(reinterpret_cast<long*>(const_cast<char*>("a string literal"))); }
EXPORT void* allocate_high() {
  return mmap(reinterpret_cast<void*>(0x456789a000), 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}
EXPORT int share_out(int total, int parts) { return total / parts; }
EXPORT void trap() { __builtin_trap(); }
EXPORT void require_rows(int rows) { assert(rows > 0); }
EXPORT void give_up() { abort(); }
EXPORT void set_deadline(int timeout_ms) { assert(timeout_ms > 0 && "gloo timed out"); }

EXPORT void lock_overwritten_mutex() {
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  mutex.__data.__owner = 5;
  pthread_mutex_lock(&mutex);
}

EXPORT double trap_on_infinity(double zero) {
  feenableexcept(FE_DIVBYZERO);
  return 1 / zero;
}

// Stacks

EXPORT long parse_term(long depth);
EXPORT long parse_sum(long depth) { return parse_term(depth) + 1; }
EXPORT long parse_term(long depth) { return parse_sum(depth + 1) + 1; }
EXPORT void parse_forever() { parse_sum(0); }

EXPORT long descend_then(long depth, Task task) {
  if (depth == 0) task();
  return descend_then(depth - 1, task) + 1;
}

struct Node {
  Node* next;
  long value;
};
EXPORT long sum_list(const Node* node) {
  const Node* volatile kept = node;
  return node == nullptr ? 0 : sum_list(node->next) + kept->value;
}
EXPORT long walk_long_list() {
  Node* head = nullptr;
  for (long value = 0; value < 400000; ++value) head = new Node{head, value};
  return sum_list(head);
}

EXPORT void allocate_forever() {
  void* volatile block = malloc(4000);
  free(block);
  allocate_forever();
}

EXPORT void use_huge_array() {
  volatile char scratch[12 << 20];
  for (size_t index = sizeof scratch; index > 0; index -= 1024) scratch[index - 1] = 1;
}

EXPORT void use_up_address_space() {
  for (size_t size = 1 << 30; size >= 4096;) {
    if (mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED) size /= 2;
  }
}

EXPORT void descend_with_no_room(long depth) {
  use_up_address_space();
  descend_then(depth, give_up);
}

EXPORT void touch_below_own_stack() {
  pthread_attr_t attributes;
  void* lowest = nullptr;
  size_t size = 0;
  pthread_getattr_np(pthread_self(), &attributes);
  pthread_attr_getstack(&attributes, &lowest, &size);
  store_to(static_cast<long*>(lowest) - 1);
}

#define OVERRUN                 \
  char name[24];                \
  char* volatile target = name; \
  memset(target, 'x', length);  \
  asm volatile("" ::: "memory");

EXPORT __attribute__((stack_protect)) void overrun_guarded(size_t length){OVERRUN} EXPORT
    void overrun_unguarded(size_t length){OVERRUN}

// The heap

EXPORT void free_twice() {
  void* volatile block = malloc(40);
  free(block);
  free(block);
}

EXPORT void free_wild() {
  void* volatile block = reinterpret_cast<void*>(0x123456780);
  free(block);
}

// Exceptions

EXPORT void throw_range() { throw std::out_of_range("row 12 of 8"); }
EXPORT void throw_number() { throw 42; }
EXPORT void throw_text(const char* text) { throw std::runtime_error(text); }
EXPORT void forget_to_join() { std::thread worker(pause); }

EXPORT void abort_in_catch() {
  try {
    throw_range();
  } catch (const std::exception&) {
    abort();
  }
}

// Threads

static void* run_task(void* task) {
  reinterpret_cast<Task>(task)();
  return nullptr;
}

EXPORT void start_thread_for(Task task) {
  pthread_t thread;
  pthread_create(&thread, nullptr, run_task, reinterpret_cast<void*>(task));
}

EXPORT void wait_forever() {
  for (;;) pause();
}

EXPORT void watchdog(const char* name, const char* error) {
  std::thread([=] {
    pthread_setname_np(pthread_self(), name);
    if (error != nullptr) throw_text(error);
    abort();
  }).join();
}

static int exit_pipe[2];

// The thread that calls this crashes once another has begun to run the exit handlers.
EXPORT void crash_during_exit() {
  char byte = 0;
  (void)!read(exit_pipe[0], &byte, 1);
  write_null();
}

EXPORT void hold_exit_for_thread() {
  (void)!pipe(exit_pipe);
  start_thread_for(crash_during_exit);
  atexit([] {
    (void)!write(exit_pipe[1], "x", 1);
    wait_forever();
  });
}

EXPORT void leave() { exit(3); }
EXPORT void crash_at_exit() { atexit(write_null); }

EXPORT void raise_again_from_handler() {
  signal(SIGSEGV, [](int number) {
    signal(number, SIG_DFL);
    raise(number);
  });
}

EXPORT void call_forbidden() {
  sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getpriority, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  sock_fprog program = {4, rules};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
  syscall(SYS_getpriority, 0, 0);
}

// Python's API

extern "C" void* PyErr_NoMemory() __attribute__((weak));

EXPORT void set_python_error() { PyErr_NoMemory(); }

#if defined(__x86_64__)
// Only AMD's CPUs of 2011 to 2016 have XOP.
EXPORT void use_xop() { asm volatile("vpcmov %xmm0, %xmm1, %xmm2, %xmm3"); }
EXPORT void use_no_instruction() { asm volatile(".byte 0x06"); }
EXPORT void load_aligned(const char* address) { asm volatile("movaps (%0), %%xmm0" ::"r"(address) : "xmm0"); }
EXPORT void use_breakpoint() { asm volatile("int3"); }
#endif
