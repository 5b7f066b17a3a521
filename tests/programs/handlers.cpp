// Programs that handle and block signals in the ways that real run-times do. Tests call these through ctypes.
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <initializer_list>
#include <thread>

#define EXPORT extern "C" __attribute__((noipa))

using Work = void (*)();

static void install(int number, void (*handler)(int), int flags, bool block_all) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = flags;
  if (block_all) sigfillset(&action.sa_mask);
  sigaction(number, &action, nullptr);
}

// A library that maps pages on demand

static char* volatile page;
static size_t handler_bytes;
static int nested_signal;
static bool ran_on_alternate_stack;

static void map_page(int) {
  auto* scratch = static_cast<volatile char*>(__builtin_alloca(handler_bytes));
  for (size_t i = handler_bytes; i > 0; --i) scratch[i - 1] = 'A';
  stack_t stack = {};
  sigaltstack(nullptr, &stack);
  ran_on_alternate_stack = (stack.ss_flags & SS_ONSTACK) != 0;
  if (nested_signal != 0) raise(nested_signal);
  mprotect(page, 1, PROT_READ | PROT_WRITE);
}

static void scribble(int) {
  volatile char scratch[8192];
  for (volatile char& byte : scratch) byte = 'B';
}

// Returns `value`, which lives in a vector register across the fault.
EXPORT double touch_lazy_page(size_t bytes, int nested, double value) {
  handler_bytes = bytes;
  nested_signal = nested;
  if (nested != 0) install(nested, scribble, SA_ONSTACK, false);
  install(SIGSEGV, map_page, 0, false);
  page = static_cast<char*>(mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  *static_cast<volatile char*>(page) = 1;
  return value * *static_cast<volatile char*>(page);
}

EXPORT bool did_run_on_alternate_stack() { return ran_on_alternate_stack; }

// One that probes addresses, and leaves its handler by a jump

static sigjmp_buf before_probe;

EXPORT int count_failed_probes(int probes, bool block_all) {
  install(SIGSEGV, [](int) { siglongjmp(before_probe, 1); }, 0, block_all);
  volatile int failed = 0;
  if (sigsetjmp(before_probe, 1) != 0) failed = failed + 1;
  if (failed < probes) *static_cast<volatile int*>(nullptr) = 1;
  return failed;
}

// Ways to have every signal blocked

static Work handlers_work;

static void do_handlers_work(int) { handlers_work(); }

EXPORT void run_in_masked_handler(Work work) {
  handlers_work = work;
  install(SIGUSR2, do_handlers_work, 0, true);
  raise(SIGUSR2);
}

EXPORT int is_masked_handler_installed() {
  struct sigaction action = {};
  sigaction(SIGUSR2, nullptr, &action);
  return sigismember(&action.sa_mask, SIGSEGV) + (action.sa_handler == do_handlers_work) +
         (signal(SIGUSR2, SIG_DFL) == do_handlers_work);
}

EXPORT void run_in_masked_thread(Work work) {
  std::thread([work] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    work();
  }).join();
}

EXPORT void run_in_thread_born_masked(Work work) {
  sigset_t all;
  sigfillset(&all);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setsigmask_np(&attributes, &all);
  pthread_t thread;
  pthread_create(&thread, &attributes, [](void* f) -> void* { return reinterpret_cast<Work>(f)(), f; }, reinterpret_cast<void*>(work));
  pthread_join(thread, nullptr);
}

// A watchdog that does not wait to see whether its first signal was enough

EXPORT void wait_for_watchdog(int first, int later) {
  std::thread([=, victim = pthread_self()] {
    usleep(20000);
    pthread_kill(victim, first);
    for (;; usleep(20)) pthread_kill(victim, later);
  }).detach();
  sleep(30);
}

// Threads that carry on while another crashes

EXPORT void fork_workers(int count) {
  for (; count > 0; --count) {
    // From the moment that the crash has taken the signals.
    for (struct sigaction action = {}; action.sa_handler == SIG_DFL;) sigaction(SIGTERM, nullptr, &action);
    if (fork() != 0) continue;
    for (const int fd : {0, 1, 2}) close(fd);
    for (;;) pause();
  }
}

// A thread that sends itself signals all the time

static std::atomic<long> unanswered;
static std::atomic<bool> is_counting;
static std::thread counter;

EXPORT void start_counting_signals() {
  install(SIGRTMIN, [](int) { --unanswered; }, 0, false);
  is_counting = true;
  counter = std::thread([] {
    for (; is_counting; raise(SIGRTMIN)) ++unanswered;
  });
}

EXPORT int count_lost_signals() {
  is_counting = false;
  counter.join();
  return static_cast<int>(unanswered);
}
