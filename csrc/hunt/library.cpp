// The life of the preloaded library: its start, forks, unloaded libraries and the end of the process.
#include <pthread.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <utility>

#include "hunt/blocks.h"
#include "hunt/budget.h"
#include "hunt/counts.h"
#include "hunt/depot.h"
#include "hunt/frame_rules.h"
#include "hunt/next.h"
#include "hunt/pools.h"
#include "hunt/stacks.h"

segvcatch::hunt::Ledger segvcatch_hunt_ledger;

namespace segvcatch::hunt {
namespace {

Pool<kMaxPath> package_names;
Next<int(void*)> next_dlclose("dlclose");
Next<void(int)> next_exit("_exit");

void in_forked_child() {
  own_pid = sys::pid();
  this_thread.id = 0;
  this_thread.random = 0;
  slots::after_fork();
  stacks::after_fork();
  counts::after_fork();
}

// A vfork child has its parent's memory, and is not the end of it.
__attribute__((destructor)) void finish() {
  if (!is_hunting || own_pid != sys::pid()) return;
  if (this_thread.interval > 1) counts::add(kLeftOut, this_thread.interval - this_thread.until_sample);
  counts::share();
  blocks::check_all();
}

// It is called where dlsym may not be: in signal handlers, and after vfork.
__attribute__((constructor)) void find_exit() { next_exit.get(); }

bool start(const Options& given, const Python& python) {
  constexpr uint64_t kLeastDepotBytes = 1 << 20;
  if (is_hunting) return true;
  options = given;
  options.packages = package_names.keep(given.packages).data();
  // The tables and the blocks take several times the budget in address space.
  options.budget = std::min({options.budget, pages::address_space_limit() / 32, pages::data_limit() / 16});
  own_pid = sys::pid();
  ledger.page_bits = __builtin_ctzll(getauxval(AT_PAGESZ));
  if (!slots::start() || !depot::start(std::max(options.budget / 8, kLeastDepotBytes)) || !stacks::start(python) ||
      pthread_atfork(nullptr, nullptr, in_forked_child) != 0) {
    return false;
  }
  budget::start();
  counts::start(options.counts_file);
  ledger.version = kVersion;
  is_hunting = true;
  return true;
}

}  // namespace
}  // namespace segvcatch::hunt

using namespace segvcatch::hunt;

SEGVCATCH_EXPORT const Api segvcatch_hunt_api = {
    kVersion,
    start,
    pools::wrap_python,
    pools::wrap_numpy,
    [](bool is_importing) { return std::exchange(this_thread.is_importing, is_importing); },
    stacks::forget_code,
    stacks::stop_reading_other_threads,
    [] { return reinterpret_cast<void*>(next_malloc.get()); },
};

SEGVCATCH_EXPORT int dlclose(void* library) noexcept {
  const int result = next_dlclose(library);
  frame_rules::forget_all();
  return result;
}

// A forked worker ends here.
SEGVCATCH_EXPORT void _exit(int status) {
  finish();
  next_exit(status);
  __builtin_unreachable();
}
