#include "arm/handler.h"

#include <pthread.h>

#include <atomic>

#include "arm/config.h"
#include "arm/death.h"
#include "arm/masks.h"
#include "collect/collector.h"
#include "collect/threads.h"
#include "safe/guard.h"
#include "safe/memory.h"
#include "safe/signals.h"

namespace segvcatch::handler {
namespace {

// The process and the thread that are crashing. The pid is there because a forked child inherits this word, and a
// vfork child shares it.
std::atomic<uint64_t> elected;

alignas(16) char stack[collector::kStackBytes];

pid_t process_of(uint64_t claim) { return static_cast<pid_t>(claim >> 32); }
uint64_t own_claim() { return static_cast<uint64_t>(sys::pid()) << 32 | static_cast<uint32_t>(sys::tid()); }

// Later than the death of a process whose crash began before now.
Deadline after_any_crash() { return Deadline::after(config.timeout + kSecond); }

void on_stop_signal(int /*signal*/, siginfo_t* /*info*/, void* context) {
  threads::park(memory::address_of(context), after_any_crash());
}

// From here on, no signal may end the process or run the program's code: not a scheduler's SIGTERM, not a timer.
void take_all_signals() {
  const signals::Handler ignore = [](int, siginfo_t*, void*) {};
  signals::set_handler(SIGTERM, ignore);
  for (int signal = 1; signal <= signals::kLast; ++signal) {
    signals::set_handler(signal, signals::is_fatal(signal) ? on_signal : ignore);
  }
  signals::set_handler(signals::kStop, on_stop_signal);
}

void respond() {
  take_all_signals();
  collector::handle_crash([](int, siginfo_t*, void*) { death::now(crash.signal, crash.info); });
}

}  // namespace

void on_signal(int signal, siginfo_t* info, void* context) {
  if (masks::put_off(signal, info, static_cast<ucontext_t*>(context))) return;
  // A handler that chains to us calls this with a mask of its own.
  sys::change_mask(SIG_BLOCK, sys::kAllSignals);
  const uint64_t claim = own_claim();
  uint64_t holder = elected.load();
  if (holder == claim) {
    if (collector::survive_own_fault(signal, info, context)) return;
    death::now(crash.signal, crash.info);
  }
  if (process_of(holder) == process_of(claim) || !elected.compare_exchange_strong(holder, claim)) {
    threads::park(memory::address_of(context), after_any_crash());
    death::now(signal, memory::address_of(info));
  }
  crash = {};
  crash.pid = process_of(claim);
  crash.thread = static_cast<pid_t>(claim);
  crash.signal = signal;
  crash.info = memory::address_of(info);
  crash.context = memory::address_of(context);
  crash.pthread = pthread_self();
  crash.thread_pointer = arch::thread_pointer();
  crash.handler_return = memory::address_of(__builtin_return_address(0));
  crash.handler_stack = memory::address_of(__builtin_dwarf_cfa());
  arch::call_on_stack(respond, stack + sizeof stack);
  death::on_return(signal, crash.info, crash.called_by_kernel ? static_cast<ucontext_t*>(context) : nullptr);
}

void wait_if_crashing() {
  const uint64_t holder = elected.load();
  if (holder == 0 || process_of(holder) != sys::pid() || holder == own_claim()) return;
  after_any_crash().sleep_until();
}

}  // namespace segvcatch::handler
