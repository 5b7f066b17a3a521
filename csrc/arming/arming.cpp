#include "arming/arming.h"

#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "capture/election.h"
#include "crash/handler.h"
#include "crash/muting.h"
#include "hooks/actions.h"
#include "hooks/alt_stack.h"
#include "hooks/hooks.h"
#include "hooks/thread_count.h"
#include "safe/arch.h"
#include "safe/facts.h"
#include "safe/memory.h"
#include "safe/sys.h"
#include "sampling/status.h"
#include "unwind/tables.h"
#include "watch/sensor.h"
#include "watch/termination.h"

// The linker defines these for each library.
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];  // NOLINT(bugprone-reserved-identifier)

namespace segvcatch::arming {
namespace {

using memory::address_of;

bool enabled;
bool watched;
pid_t pid_before_fork;
int64_t threads_before_fork;
pthread_t python_forker;
bool is_pythons_fork;

// Runs before any other code of ours. glibc passes main's arguments to constructors.
__attribute__((constructor(101))) void on_load(int /*count*/, char** arguments) {
  // The capture's tables are large and mostly untouched. Huge pages would make each touch cost 2 MB.
  const uint64_t page_size = getauxval(AT_PAGESZ);
  const uint64_t start = (address_of(__bss_start) + page_size - 1) / page_size * page_size;
  madvise(reinterpret_cast<void*>(start), address_of(_end) - start, MADV_NOHUGEPAGE);
  facts.arguments = address_of(arguments);
}

void note_earlier_log() {
  struct stat status = {};
  sys::stat(STDERR_FILENO, status);
  facts.earlier_log = {status.st_dev, status.st_ino, static_cast<uint64_t>(status.st_size), clock::calendar()};
}

void before_fork() {
  threads_before_fork = std::max<int64_t>(static_cast<int64_t>(watch::count_threads()) - sensor::count_threads(), 0);
  pid_before_fork = sys::pid();
  is_pythons_fork = python_forker == pthread_self();
  if (is_pythons_fork) python_forker = 0;
}

void in_forked_child() {
  muting::after_fork();
  facts.fork.parent = pid_before_fork;
  facts.fork.parent_threads = threads_before_fork;
  note_earlier_log();
  alt_stack::after_fork(facts.fork);
  actions::after_fork();
  if (!watched) return;
  sensor::after_fork();
  if (is_pythons_fork) sensor::start_in_forked_child();
}

void before_exit(int status) {
  election::wait_if_crashing();
  termination::wait_if_dying();
  sensor::announce({Ending::Kind::kExit, status, {}, sys::tid(), "exit", {}});
}

void before_exec() { sensor::announce({Ending::Kind::kExec, 0, {}, 0, nullptr, {}}); }
void after_failed_exec() { sensor::announce({Ending::Kind::kExecFailed, 0, {}, 0, nullptr, {}}); }

void take_signals(bool hooked) {
  actions::take({handler::on_signal, watched ? termination::on_default : nullptr,
                 watched ? termination::before_handler : nullptr},
                hooked);
}

void find_glibc_addresses() {
  facts.abort_message_at = address_of(dlvsym(RTLD_DEFAULT, "__abort_msg", "GLIBC_PRIVATE"));
  auto* const* stack_end = static_cast<void**>(dlsym(RTLD_DEFAULT, "__libc_stack_end"));
  facts.stack_top = stack_end != nullptr ? address_of(*stack_end) : 0;
  Dl_info place{};
  void* symbol = nullptr;
  if (dladdr1(reinterpret_cast<void*>(&std::abort), &place, &symbol, RTLD_DL_SYMENT) != 0 && symbol != nullptr) {
    facts.abort_code = {address_of(place.dli_saddr), static_cast<const Elf64_Sym*>(symbol)->st_size};
  }
  dlerror();
  facts.loader_state = address_of(&_r_debug);
  facts.environ_at = address_of(&environ);
  facts.stdout_stream = address_of(stdout);
  facts.stderr_stream = address_of(stderr);
  facts.libc_version = gnu_get_libc_version();
}

}  // namespace

std::string prepare(const std::vector<std::string>& libunwind_paths) {
  facts.hooks = "off";
  facts.under_valgrind = arch::is_under_valgrind();
  facts.armed_time = clock::calendar();
  find_glibc_addresses();
  report_to(STDERR_FILENO);
  note_earlier_log();
  hooks::resolve({before_exit, before_exec, after_failed_exec, sensor::step_aside, sensor::come_back});
  masks::is_own_thread = [] {
    return watch::status.process != 0 && watch::status.is_own_thread(sys::pid(), sys::tid());
  };
  pthread_atfork(before_fork, nullptr, in_forked_child);
  on_exit([](int status, void* /*unused*/) { before_exit(status); }, nullptr);
  const std::string why = tables::load(libunwind_paths);
  return why.empty() ? why : "libunwind cannot be loaded (" + why + "), so native frames will be guesses";
}

std::string enable(bool with_hooks) {
  const bool wants_sensor = settings::current().watch;
  alt_stack::give_to_this_thread();
  if (!with_hooks) hooks::remove();
  const bool hooked = with_hooks && hooks::install(wants_sensor);
  facts.hooks = hooked ? "on" : (with_hooks ? "failed" : "off");
  // Without the hooks, a process that leaves by _exit or exec would say no goodbye, and pass for killed.
  watched = wants_sensor && hooked;
  take_signals(hooked);  // first, since a seccomp filter may trap what the sensor tries
  if (watched && !sensor::start()) {
    watched = false;
    take_signals(hooked);
  }
  if (!watched) sensor::stop();
  // A launcher may have started the process with every signal blocked.
  if (masks::Belief* belief = hooked ? alt_stack::belief() : nullptr) masks::open_faults(*belief);
  enabled = true;
  if (watched || !wants_sensor) return {};
  return std::string("this process is not watched, since ") +
         (hooked ? "no thread can be started" : "libc is not hooked");
}

void disable() {
  if (!enabled) return;
  sensor::stop();
  masks::close_faults(sys::kAllSignals);  // other threads' masks are out of reach
  actions::release();
  hooks::remove();
  enabled = watched = false;
}

bool is_enabled() { return enabled; }

void before_python_forks() {
  python_forker = pthread_self();
  thread_count::hide_from_next_reading(static_cast<int>(sensor::count_threads()));
}

void report_to(int fd) {
  struct stat status = {};
  sys::stat(fd, status);
  facts.report_to = {fd, status.st_dev, status.st_ino};
}

}  // namespace segvcatch::arming
