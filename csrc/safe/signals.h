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

// The others whose default ends the process, but for the real-time ones. A watched process takes them too.
constexpr int kEnding[] = {SIGTERM, SIGINT,  SIGHUP,    SIGQUIT, SIGPIPE, SIGALRM, SIGUSR1,
                           SIGUSR2, SIGXCPU, SIGVTALRM, SIGXFSZ, SIGPROF, SIGIO,   SIGPWR};
constexpr sys::SignalSet kEndingSet = [] {
  sys::SignalSet set = 0;
  for (const int signal : kEnding) set |= sys::signal_bit(signal);
  return set;
}();

// Those that an instruction can raise. abort() unblocks its own.
constexpr sys::SignalSet kFaultSet = kFatalSet & ~sys::signal_bit(SIGABRT);

// Taken only once the process is dying, when their owners no longer need them. qemu-user and valgrind keep the
// highest few for themselves.
constexpr int kStop = 60;
constexpr int kWatchdog = 59;
constexpr int kLast = 64;

constexpr bool is_fatal(int signal) {
  return signal > 0 && signal <= kLast && (kFatalSet & sys::signal_bit(signal)) != 0;
}

constexpr bool is_ending(int signal) {
  return signal > 0 && signal <= kLast && (kEndingSet & sys::signal_bit(signal)) != 0;
}

inline sys::SignalSet bits_of(const sigset_t& set) {
  sys::SignalSet bits = 0;
  std::memcpy(&bits, &set, sizeof bits);
  return bits;
}
inline void assign(sigset_t& set, sys::SignalSet bits) { std::memcpy(&set, &bits, sizeof bits); }

// libc's own sigaction, past our hook and anyone else's.
inline int (*real_sigaction)(int, const struct sigaction*, struct sigaction*) = ::sigaction;

// The handler runs on the alternate stack, with every signal blocked.
struct sigaction action_for(Handler handler);
bool set_handler(int signal, Handler handler);
bool set_default(int signal);
Handler handler_of(int signal);  // null for the default action

// Whether the interrupted thread raised the signal from inside abort().
bool is_from_abort(const siginfo_t& info, const ucontext_t& context);
// Whether the interrupted code itself failed, as opposed to someone sending it the signal.
inline bool is_own_failure(const siginfo_t& info, const ucontext_t& context) {
  return info.si_code > 0 || is_from_abort(info, context);
}

View name(int signal);                 // "SIGSEGV"
View code_name(int signal, int code);  // "SEGV_MAPERR"; empty if unknown

}  // namespace segvcatch::signals
