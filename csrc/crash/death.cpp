#include "crash/death.h"

#include "safe/signals.h"

namespace segvcatch::death {
namespace {

constexpr int kShellsSignalBase = 128;

bool is_emulated;

// Returning alone would swallow a signal that was sent, and raise() would replace the fault's address in the core.
bool make_pending(int signal, uint64_t info) {
  if (sys::pid() == 1) return false;  // the kernel drops what is sent to a namespace's first process
  if (!signals::set_default(signal)) return false;
  return (!is_emulated && sys::call(SYS_rt_tgsigqueueinfo, sys::pid(), sys::tid(), signal, info) == 0) ||
         sys::call(SYS_tgkill, sys::pid(), sys::tid(), signal) == 0;
}

// Whether the instruction will fault again when it runs again.
bool will_recur(int signal, const siginfo_t& info) {
  return info.si_code > 0 && (signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE);
}

}  // namespace

void on_return(int signal, uint64_t info, ucontext_t* context) {
  if (context == nullptr) now(signal, info);
  if (make_pending(signal, info)) {
    sigdelset(&context->uc_sigmask, signal);
  } else if (will_recur(signal, *reinterpret_cast<const siginfo_t*>(info))) {
    sigaddset(&context->uc_sigmask, signal);  // a fault whose signal is blocked kills, whatever its action
  } else {
    sys::exit(kShellsSignalBase + signal);
  }
}

void expect_emulator() { is_emulated = true; }

void now(int signal, uint64_t info) {
  if (make_pending(signal, info)) sys::change_mask(SIG_UNBLOCK, sys::signal_bit(signal));
  sys::exit(kShellsSignalBase + signal);
}

}  // namespace segvcatch::death
