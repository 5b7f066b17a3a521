// The signals that segvcatch takes, and setting what they do.
#pragma once

#include <signal.h>

#include "safe/sys.h"
#include "safe/text.h"

namespace segvcatch::signals {

using Handler = void (*)(int, siginfo_t*, void*);

constexpr int kFatal[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS};
constexpr sys::SignalSet kFatalSet = [] {
  sys::SignalSet set = 0;
  for (const int signal : kFatal) set |= sys::signal_bit(signal);
  return set;
}();

// Taken only once the process is dying, when their owners no longer need them. qemu-user and valgrind keep the
// highest few for themselves.
constexpr int kStop = 60;
constexpr int kWatchdog = 59;
constexpr int kLast = 64;

constexpr bool is_fatal(int signal) {
  return signal > 0 && signal <= kLast && (kFatalSet & sys::signal_bit(signal)) != 0;
}

// libc's own sigaction, past our hook and anyone else's.
inline int (*real_sigaction)(int, const struct sigaction*, struct sigaction*) = ::sigaction;

// The handler runs on the alternate stack, with every signal blocked.
struct sigaction action_for(Handler handler);
void set_handler(int signal, Handler handler);
bool set_default(int signal);

View name(int signal);                 // "SIGSEGV"
View code_name(int signal, int code);  // "SEGV_MAPERR"; empty if unknown

}  // namespace segvcatch::signals
