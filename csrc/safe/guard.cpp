#include "safe/guard.h"

#include <atomic>
#include <csetjmp>

#include "safe/arch.h"
#include "safe/signals.h"

namespace segvcatch::guard {
namespace {

std::atomic<pid_t> owner;
sigjmp_buf* innermost;

}  // namespace

void adopt_this_thread() {
  innermost = nullptr;
  owner = sys::tid();
}

void leave_this_thread() {
  pid_t own = sys::tid();
  owner.compare_exchange_strong(own, 0);
}

bool run(void (*step)(void*), void* argument) {
  sigjmp_buf start;
  sigjmp_buf* const outer = innermost;
  if (sigsetjmp(start, 1) != 0) {
    innermost = outer;
    return false;
  }
  innermost = &start;
  step(argument);
  innermost = outer;
  return true;
}

bool fail_trapped_call(const siginfo_t& info, ucontext_t& context) {
  constexpr int kSeccomp = 1;  // SYS_SECCOMP
  if (info.si_signo != SIGSYS || info.si_code != kSeccomp) return false;
  arch::set_system_call_result(context, -ENOSYS);
  return true;
}

bool intercept(const siginfo_t* info, void* context) {
  if (owner == 0 || owner != sys::tid()) return false;
  auto& interrupted = *static_cast<ucontext_t*>(context);
  if (fail_trapped_call(*info, interrupted)) return true;
  if (innermost != nullptr && signals::is_own_failure(*info, interrupted)) siglongjmp(*innermost, 1);
  return false;
}

}  // namespace segvcatch::guard
