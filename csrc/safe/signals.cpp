#include "safe/signals.h"

#include "safe/arch.h"
#include "safe/facts.h"

namespace segvcatch::signals {

struct sigaction action_for(Handler handler) {
  struct sigaction action = {};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  // sigfillset would leave out the signal by which glibc cancels a thread.
  std::memset(&action.sa_mask, 0xff, sizeof action.sa_mask);
  return action;
}

bool set_handler(int signal, Handler handler) {
  const struct sigaction action = action_for(handler);
  return real_sigaction(signal, &action, nullptr) == 0;
}

bool set_default(int signal) {
  const struct sigaction action = {};
  return real_sigaction(signal, &action, nullptr) == 0;
}

Handler handler_of(int signal) {
  struct sigaction action = {};
  real_sigaction(signal, nullptr, &action);
  return action.sa_sigaction;
}

// abort() is a few small frames above the system call that raised the signal.
bool is_from_abort(const siginfo_t& info, const ucontext_t& context) {
  constexpr size_t kWords = 64;
  if (info.si_signo != SIGABRT || info.si_code != SI_TKILL || info.si_pid != sys::pid()) return false;
  const uint64_t* stack = arch::stack_of_raise(context);
  return stack != nullptr && std::any_of(stack, stack + kWords, [](uint64_t word) {
           return arch::strip_signature(word) - facts.abort_code.address - 1 < facts.abort_code.size;
         });
}

View name(int signal) {
  switch (signal) {
    case SIGSEGV: return "SIGSEGV";
    case SIGBUS: return "SIGBUS";
    case SIGILL: return "SIGILL";
    case SIGFPE: return "SIGFPE";
    case SIGABRT: return "SIGABRT";
    case SIGTRAP: return "SIGTRAP";
    case SIGSYS: return "SIGSYS";
    case SIGTERM: return "SIGTERM";
    case SIGINT: return "SIGINT";
    case SIGHUP: return "SIGHUP";
    case SIGQUIT: return "SIGQUIT";
    case SIGPIPE: return "SIGPIPE";
    case SIGALRM: return "SIGALRM";
    case SIGUSR1: return "SIGUSR1";
    case SIGUSR2: return "SIGUSR2";
    case SIGXCPU: return "SIGXCPU";
    case SIGVTALRM: return "SIGVTALRM";
    case SIGXFSZ: return "SIGXFSZ";
    case SIGPROF: return "SIGPROF";
    case SIGIO: return "SIGIO";
    case SIGPWR: return "SIGPWR";
    default: return "a signal";
  }
}

View code_name(int signal, int code) {
  if (code == SI_KERNEL) return "SI_KERNEL";
  // Codes count down from 0 for a signal that was sent, and up from 1 for a fault.
  View names = "SI_USER SI_QUEUE SI_TIMER SI_MESGQ SI_ASYNCIO SI_SIGIO SI_TKILL";
  if (code > 0) {
    switch (signal) {
      case SIGSEGV:
        names =
            "SEGV_MAPERR SEGV_ACCERR SEGV_BNDERR SEGV_PKUERR SEGV_ACCADI SEGV_ADIDERR SEGV_ADIPERR SEGV_MTEAERR "
            "SEGV_MTESERR SEGV_CPERR";
        break;
      case SIGBUS: names = "BUS_ADRALN BUS_ADRERR BUS_OBJERR BUS_MCEERR_AR BUS_MCEERR_AO"; break;
      case SIGILL:
        names = "ILL_ILLOPC ILL_ILLOPN ILL_ILLADR ILL_ILLTRP ILL_PRVOPC ILL_PRVREG ILL_COPROC ILL_BADSTK";
        break;
      case SIGFPE:
        names = "FPE_INTDIV FPE_INTOVF FPE_FLTDIV FPE_FLTOVF FPE_FLTUND FPE_FLTRES FPE_FLTINV FPE_FLTSUB";
        break;
      case SIGTRAP: names = "TRAP_BRKPT TRAP_TRACE TRAP_BRANCH TRAP_HWBKPT"; break;
      case SIGSYS: names = "SYS_SECCOMP"; break;
      default: return {};
    }
  }
  for (int64_t i = code > 0 ? code - 1 : -int64_t{code}; i > 0 && !names.empty(); --i) take_until(names, ' ');
  return take_until(names, ' ');
}

}  // namespace segvcatch::signals
