#include "arm/arming.h"

#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "arm/actions.h"
#include "arm/alt_stack.h"
#include "arm/config.h"
#include "arm/handler.h"
#include "arm/hooks.h"
#include "safe/memory.h"
#include "safe/sys.h"
#include "unwind/tables.h"

// The linker defines these for each library.
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];  // NOLINT(bugprone-reserved-identifier)

namespace segvcatch::arming {
namespace {

using memory::address_of;

bool prepared;
bool enabled;
pid_t pid_before_fork;
int64_t threads_before_fork;

// Runs before any other code of ours. glibc passes main's arguments to constructors.
__attribute__((constructor(101))) void on_load(int /*count*/, char** arguments) {
  // The capture's tables are large and mostly untouched. Huge pages would make each touch cost 2 MB.
  const uint64_t page_size = getauxval(AT_PAGESZ);
  const uint64_t start = (address_of(__bss_start) + page_size - 1) / page_size * page_size;
  madvise(reinterpret_cast<void*>(start), address_of(_end) - start, MADV_NOHUGEPAGE);
  config.arguments = address_of(arguments);
}

void before_fork() {
  // A task folder has a link for each thread, and two more.
  struct stat status = {};
  threads_before_fork = sys::stat("/proc/self/task", status) ? static_cast<int64_t>(status.st_nlink) - 2 : 0;
  pid_before_fork = sys::pid();
}

void in_forked_child() {
  fork_record.parent = pid_before_fork;
  fork_record.parent_threads = threads_before_fork;
  alt_stack::after_fork(fork_record);
  actions::after_fork();
}

void find_glibc_variables() {
  config.abort_message_at = address_of(dlvsym(RTLD_DEFAULT, "__abort_msg", "GLIBC_PRIVATE"));
  auto* const* stack_end = static_cast<void**>(dlsym(RTLD_DEFAULT, "__libc_stack_end"));
  config.stack_top = stack_end != nullptr ? address_of(*stack_end) : 0;
  dlerror();
  config.loader_state = address_of(&_r_debug);
  config.environ_at = address_of(&environ);
  config.libc_version = gnu_get_libc_version();
}

}  // namespace

std::string prepare(const std::vector<std::string>& libunwind_paths) {
  if (prepared) return {};
  prepared = true;
  config.armed_time = clock::calendar();
  find_glibc_variables();
  report_to(STDERR_FILENO);
  hooks::resolve();
  pthread_atfork(before_fork, nullptr, in_forked_child);
  std::atexit(handler::wait_if_crashing);
  const std::string why = tables::load(libunwind_paths);
  return why.empty() ? why : "libunwind cannot be loaded (" + why + "), so native frames will be guesses";
}

void enable(bool with_hooks) {
  alt_stack::give_to_this_thread();
  if (!with_hooks) hooks::remove();
  const bool hooked = with_hooks && hooks::install();
  config.hooks = hooked ? "on" : (with_hooks ? "failed" : "off");
  actions::take(hooked);
  enabled = true;
}

void disable() {
  if (!enabled) return;
  actions::release();
  hooks::remove();
  enabled = false;
}

bool is_enabled() { return enabled; }

void report_to(int fd) {
  struct stat status = {};
  sys::stat(fd, status);
  config.report_to = {fd, status.st_dev, status.st_ino};
}

}  // namespace segvcatch::arming
