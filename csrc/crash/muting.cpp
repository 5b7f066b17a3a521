#include "crash/muting.h"

#include <atomic>

namespace segvcatch::muting {
namespace {

// Each is saved before it is replaced, and fork copies the actions before the memory. So a child that has our handler
// has the saved action too.
struct sigaction saved[signals::kLast + 1];
std::atomic<pid_t> muted_process;
signals::Handler fatal_handler;
signals::Handler stop_handler;

void on_signal(int signal, siginfo_t* info, void* context) {
  if (sys::pid() != muted_process) {
    // A child of vfork or of a raw clone, or one that has not come to `after_fork` yet. A fault comes again by itself.
    after_fork();
    if (info->si_code <= 0 || !signals::is_fatal(signal)) sys::call(SYS_tgkill, sys::pid(), sys::tid(), signal);
  } else if (signals::is_fatal(signal)) {
    fatal_handler(signal, info, context);
  } else if (signal == signals::kStop) {
    stop_handler(signal, info, context);
  }
}

void take(int signal) {
  struct sigaction action = {};
  if (signals::real_sigaction(signal, nullptr, &action) != 0 || action.sa_sigaction == on_signal) return;
  // An ignored signal stays so: exec keeps that, and would turn a handler into the default. An ignored SIGCHLD would
  // lose the status of our own children.
  const bool is_needed = signals::is_fatal(signal) || signal == signals::kStop || signal == SIGCHLD;
  if (action.sa_handler == SIG_IGN && !is_needed) return;
  saved[signal] = action;
  signals::set_handler(signal, on_signal);
}

}  // namespace

void take_all_signals(signals::Handler on_fatal, signals::Handler on_stop) {
  fatal_handler = on_fatal;
  stop_handler = on_stop;
  muted_process = sys::pid();
  take(SIGTERM);  // the likeliest to come
  for (int signal = 1; signal <= signals::kLast; ++signal) take(signal);
}

void after_fork() {
  if (muted_process == 0) return;
  for (int signal = 1; signal <= signals::kLast; ++signal) {
    if (signals::handler_of(signal) == on_signal) signals::real_sigaction(signal, &saved[signal], nullptr);
  }
}

}  // namespace segvcatch::muting
