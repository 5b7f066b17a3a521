#include "hooks/actions.h"

#include <atomic>

#include "hooks/alt_stack.h"
#include "hooks/masks.h"
#include "safe/facts.h"
#include "safe/guard.h"
#include "safe/signal_frame.h"

namespace segvcatch::actions {
namespace {

using signals::Handler;
using signals::real_sigaction;

constexpr int kChangedFlags = SA_SIGINFO | SA_ONSTACK | static_cast<int>(SA_RESETHAND);

// What the program last asked for a signal.
struct Request {
  std::atomic<Handler> handler;  // never SIG_DFL or SIG_IGN, so that `relay` can always call it
  std::atomic<int> handler_flags;
  std::atomic<bool> handler_blocks_all;
  std::atomic<int> default_flags;
  std::atomic<sys::SignalSet> default_mask;
};

Request requests[NSIG];
std::atomic<bool> hooks_act;
std::atomic<pid_t> owner;  // a vfork child shares this memory, but has signal actions of its own
Handler crash_handler;
Handler relay_on_own_stack;
std::atomic<Handler> default_ending;  // once set it stays so, to be recognized
std::atomic<Handler> before_handler;

bool is_taken(int signal) {
  return signals::is_fatal(signal) || (signals::is_ending(signal) && before_handler != nullptr);
}
// Programs use the other ending signals for their own purposes, such as timers and profiles.
bool asks_to_stop(int signal) { return signal == SIGTERM || signal == SIGINT; }
bool is_our_default(Handler handler) {
  return handler != nullptr && (handler == crash_handler || handler == default_ending);
}

void call_handler(int signal, siginfo_t* info, void* context) {
  const Request& request = requests[signal];
  masks::Belief* belief = request.handler_blocks_all ? alt_stack::belief() : nullptr;
  if (belief == nullptr) return request.handler.load()(signal, info, context);
  const masks::Belief outer = *belief;
  // Its own signal stays blocked: Go's handler unblocks that by a raw call and raises it, and must not be put off.
  const sys::SignalSet opened = masks::open_faults(*belief, sys::signal_bit(signal));
  request.handler.load()(signal, info, context);
  sys::change_mask(SIG_BLOCK, opened);
  *belief = outer;
}

// Stands in for each handler of a signal that we take, and for any other that blocks every signal.
void relay(int signal, siginfo_t* info, void* context) {
  if (signal < 1 || signal > signals::kLast) return;  // a handler that chains to this one may pass anything
  if (const Handler before = before_handler; asks_to_stop(signal) && before != nullptr) before(signal, info, context);
  if (!signals::is_fatal(signal)) return call_handler(signal, info, context);
  auto* const interrupted = static_cast<ucontext_t*>(context);
  if (guard::intercept(info, context) || masks::defer(signal, info, interrupted)) return;
  // The kernel would have killed the process, and run no handler.
  if (masks::was_believed_blocked(signal, interrupted)) return crash_handler(signal, info, context);
  // In two cases the action goes back to the real default, unseen by the hooks: the kernel does that for
  // SA_RESETHAND, and abort() does it once a handler has returned.
  if ((requests[signal].handler_flags & SA_RESETHAND) != 0) signals::set_handler(signal, crash_handler);
  if (signal != SIGABRT) return call_handler(signal, info, context);
  call_handler(signal, info, context);
  if (info != nullptr && signals::is_from_abort(*info, *interrupted)) crash_handler(signal, info, context);
}

bool is_relay(Handler handler) { return handler != nullptr && (handler == relay || handler == relay_on_own_stack); }

bool is_function(const struct sigaction& action) {
  return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

// Whether the kernel gets something other than what the program asked.
bool needs_adapting(int signal, const struct sigaction& action) {
  if (signals::is_fatal(signal)) return action.sa_handler != SIG_IGN;
  // The kernel drops a signal to a container's first process unless that has a handler.
  if (action.sa_handler == SIG_DFL) return is_taken(signal) && sys::pid() != 1;
  return is_function(action) && ((is_taken(signal) && asks_to_stop(signal)) || masks::is_nearly_full(action.sa_mask));
}

void record(int signal, const struct sigaction& action) {
  Request& request = requests[signal];
  if (action.sa_handler == SIG_DFL) {
    request.default_mask = signals::bits_of(action.sa_mask);
    request.default_flags = action.sa_flags;
  } else if (!is_relay(action.sa_sigaction)) {  // a program can come by our stand-in through a raw system call
    request.handler_flags = action.sa_flags;
    request.handler_blocks_all = masks::is_nearly_full(action.sa_mask);
    request.handler = action.sa_sigaction;
  }
}

struct sigaction adapted(int signal, struct sigaction action) {
  if (action.sa_handler == SIG_DFL)
    return signals::action_for(signals::is_fatal(signal) ? crash_handler : default_ending.load());
  action.sa_sigaction = relay;
  if (asks_to_stop(signal)) action.sa_flags |= SA_SIGINFO;  // for its sender
  if (!signals::is_fatal(signal)) return action;
  // SA_SIGINFO makes the kernel leave the fault's details on the stack, where the capture finds them after the
  // handler has raised the signal again.
  action.sa_flags = (action.sa_flags & ~static_cast<int>(SA_RESETHAND)) | SA_SIGINFO;
  // Without SA_ONSTACK, a stack overflow would reach no handler at all. Valgrind's signal frames cannot be moved.
  if (signal == SIGSEGV && (action.sa_flags & SA_ONSTACK) == 0 && !facts.under_valgrind) {
    action.sa_flags |= SA_ONSTACK;
    action.sa_sigaction = relay_on_own_stack;
  }
  return action;
}

// What the program sees for what the kernel has.
struct sigaction as_requested(int signal, struct sigaction action) {
  const Request& request = requests[signal];
  if (is_relay(action.sa_sigaction)) {
    action.sa_sigaction = request.handler;
    action.sa_flags = (action.sa_flags & ~kChangedFlags) | (request.handler_flags & kChangedFlags);
  } else if (is_our_default(action.sa_sigaction)) {
    action = {};
    action.sa_flags = request.default_flags;
    signals::assign(action.sa_mask, request.default_mask);
  }
  return action;
}

void adapt_current(int signal) {
  struct sigaction action = {};
  if (real_sigaction(signal, nullptr, &action) != 0) return;
  const Handler installed = action.sa_sigaction;
  action = as_requested(signal, action);
  if (needs_adapting(signal, action)) {
    record(signal, action);
    if (hooks_act || action.sa_handler == SIG_DFL) action = adapted(signal, action);
  }
  if (action.sa_sigaction != installed) real_sigaction(signal, &action, nullptr);
}

sighandler_t set_plain_handler(int signal, sighandler_t handler, int flags, decltype(real_signal) real) {
  struct sigaction action = {};
  if (!hooks_act || !is_taken(signal) || handler == SIG_ERR) {
    action.sa_handler = real(signal, handler);
    return is_relay(action.sa_sigaction) ? as_requested(signal, action).sa_handler : action.sa_handler;
  }
  action.sa_handler = handler;
  action.sa_flags = flags;
  if ((flags & SA_NODEFER) == 0) sigaddset(&action.sa_mask, signal);
  return hooked_sigaction(signal, &action, &action) == 0 ? action.sa_handler : SIG_ERR;
}

}  // namespace

void take(const Handlers& handlers, bool hooked) {
  crash_handler = handlers.crash;
  if (handlers.default_ending != nullptr) default_ending = handlers.default_ending;
  before_handler = handlers.before_handler;
  relay_on_own_stack = signal_frame::on_interrupted_stack(relay);
  owner = sys::pid();
  hooks_act = hooked;
  for (int signal = 1; signal <= signals::kLast; ++signal) adapt_current(signal);
}

void release() {
  hooks_act = false;
  for (int signal = 1; signal <= signals::kLast; ++signal) {
    struct sigaction action = {};
    if (!comes_to_us(signal) || real_sigaction(signal, nullptr, &action) != 0) continue;
    action = as_requested(signal, action);
    real_sigaction(signal, &action, nullptr);
  }
}

void after_fork() {
  const pid_t parent = owner.exchange(sys::pid());
  if (!hooks_act || (parent != 1 && owner != 1)) return;
  for (const int signal : signals::kEnding) adapt_current(signal);
}

bool is_ours(int signal) { return crash_handler != nullptr && signals::handler_of(signal) == crash_handler; }

bool comes_to_us(int signal) {
  const Handler handler = signals::handler_of(signal);
  return is_our_default(handler) || is_relay(handler);
}

int hooked_sigaction(int signal, const struct sigaction* action, struct sigaction* previous) {
  ++calls;
  if (!hooks_act || signal < 1 || signal > signals::kLast) return real_sigaction(signal, action, previous);
  struct sigaction current = {};
  if (action == nullptr || !needs_adapting(signal, *action)) {
    // An ignored signal stays pending while it is blocked, and would not come to us to be held back.
    if (action != nullptr) masks::close_faults(sys::signal_bit(signal));
    if (real_sigaction(signal, action, &current) != 0) return -1;
    current = as_requested(signal, current);
  } else {
    if (real_sigaction(signal, nullptr, &current) != 0) return -1;
    current = as_requested(signal, current);
    const bool is_owner = owner == sys::pid();
    if (is_owner) record(signal, *action);
    const struct sigaction given = is_owner || action->sa_handler == SIG_DFL ? adapted(signal, *action) : *action;
    if (real_sigaction(signal, &given, nullptr) != 0) return -1;
  }
  if (previous != nullptr) *previous = current;
  return 0;
}

sighandler_t hooked_signal(int signal, sighandler_t handler) {
  return set_plain_handler(signal, handler, SA_RESTART, real_signal);
}

sighandler_t hooked_sysv_signal(int signal, sighandler_t handler) {
  return set_plain_handler(signal, handler, static_cast<int>(SA_RESETHAND) | SA_NODEFER, real_sysv_signal);
}

}  // namespace segvcatch::actions
