#include "saving/copy.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <utility>

#include "capture/descriptors.h"
#include "hooks/alt_stack.h"
#include "safe/files.h"
#include "safe/maps.h"
#include "safe/processes.h"
#include "safe/signals.h"
#include "saving/fresh_heap.h"
#include "unwind/modules.h"

namespace segvcatch::saving {
namespace {

constexpr int kMaxAttempts = 16;  // each gets past one value that faults or blocks
constexpr int kUnusedDescriptor = 1000;
constexpr size_t kStackBytes = 16 << 20;
constexpr uint64_t kHeapBytes = 256 << 20;  // besides the values' own size
constexpr Microseconds kBlockedFor = 250 * kMillisecond;

enum : uint8_t { kWorking, kLost };

std::atomic<uint32_t> state;
std::atomic<pid_t> worker;
alignas(16) char fault_stack[64 << 10];

void on_fatal_signal(int /*signal*/, siginfo_t* /*info*/, void* /*context*/) {
  if (sys::tid() == sys::pid()) sys::exit(1);
  if (sys::tid() == worker) state = kLost;
  clock::wake_sleepers(state);
  sys::call(SYS_exit, 0);
}

// The program's objects still name its descriptors, so ours moves out of their way.
void isolate(Request& request) {
  sys::call(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
  sys::call(SYS_write, sys::File("/proc/self/oom_score_adj", O_WRONLY).fd(), "1000", 4);
  for (int lowest = kUnusedDescriptor; lowest > STDERR_FILENO && request.file < lowest; lowest /= 2) {
    request.file =
        static_cast<int>(std::max<long>(sys::call(SYS_fcntl, request.file, F_DUPFD_CLOEXEC, lowest), request.file));
  }
  descriptors::close_from(0, request.file);
  for (int stream = 0; stream <= STDERR_FILENO; ++stream) sys::call(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR);
  for (const Mapping& mapping : maps::all()) {
    if (mapping.permissions[3] != 's') continue;
    const int protection = mapping.readable() && !mapping.is_device() ? PROT_READ : PROT_NONE;
    sys::call(SYS_mprotect, mapping.start, mapping.end - mapping.start, protection);
  }
}

// The crash may have been within dlopen. The loader's locks are the recursive mutexes among its variables.
void unlock_loader() {
  const Module* loader = modules::find(facts.loader_state);
  Elf64_Sym variables = {};
  if (loader == nullptr || !loader->find_export("_rtld_global", variables)) return;
  for (size_t at = 0; at + sizeof(pthread_mutex_t) <= variables.st_size; at += alignof(pthread_mutex_t)) {
    auto& mutex = *reinterpret_cast<pthread_mutex_t*>(loader->bias + variables.st_value + at);
    const auto& fields = mutex.__data;
    const bool is_held = (fields.__lock == 1 || fields.__lock == 2) && fields.__count > 0 && fields.__owner > 0;
    if (is_held && fields.__kind == PTHREAD_MUTEX_RECURSIVE) mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
  }
}

void* work(void* request) {
  worker = sys::tid();
  const stack_t for_faults = {fault_stack, 0, sizeof fault_stack};
  sys::call(SYS_sigaltstack, &for_faults, 0);
  call_python(*static_cast<const Request*>(request));
  sys::exit(0);
}

// A lock whose holder is gone is never released. A wait for a disk has another state.
void wait_for_worker() {
  Microseconds used = -1;
  while (state == kWorking) {
    clock::sleep_while(state, kWorking, kBlockedFor);
    const Microseconds earlier = std::exchange(used, clock::cpu_time_of_thread(worker));
    if (used == earlier && watch::stat_of(worker).state == 'S')
      sys::call(SYS_tgkill, sys::pid(), worker.load(), SIGABRT);
  }
}

}  // namespace

// Each attempt has a new thread, so that nothing which the failing call had set for its own thread applies.
int copy_main(Request& request) {
  for (const int signal : signals::kFatal) signals::set_handler(signal, on_fatal_signal);
  isolate(request);
  if (!memory::open(true)) return 1;
  if (!fresh_heap::start(kHeapBytes + 4 * request.most_bytes)) return kNoMemory;
  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    unlock_loader();
    fresh_heap::unlock();
    state = kWorking;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, kStackBytes);
    pthread_t thread = 0;
    if (alt_stack::real_pthread_create(&thread, &attributes, work, &request) != 0) return kNoMemory;
    wait_for_worker();
  }
  sys::exit(1);
}

}  // namespace segvcatch::saving
