#include "arm/actions.h"

#include <dlfcn.h>
#include <elf.h>

#include <atomic>
#include <cstdlib>

#include "arm/handler.h"
#include "safe/elf_image.h"
#include "safe/memory.h"
#include "safe/signals.h"
#include "unwind/arch.h"

namespace segvcatch::actions {
namespace {

using signals::Handler;
using signals::real_sigaction;

constexpr int kChangedFlags = SA_SIGINFO | SA_ONSTACK | static_cast<int>(SA_RESETHAND);

// What the program last asked for a signal.
struct Request {
  std::atomic<Handler> handler;  // never SIG_DFL or SIG_IGN, so that `relay` can always call it
  std::atomic<int> handler_flags;
  std::atomic<int> default_flags;
  std::atomic<sys::SignalSet> default_mask;
};

Request requests[NSIG];
std::atomic<bool> hooks_act;
std::atomic<pid_t> owner;  // a vfork child shares this memory, but has signal actions of its own
Span abort_code;

void record(int signal, const struct sigaction& action) {
  Request& request = requests[signal];
  if (action.sa_handler == SIG_DFL) {
    sys::SignalSet mask = 0;
    std::memcpy(&mask, &action.sa_mask, sizeof mask);
    request.default_mask = mask;
    request.default_flags = action.sa_flags;
  } else if (action.sa_handler != SIG_IGN) {
    request.handler_flags = action.sa_flags;
    request.handler = action.sa_sigaction;
  }
}

// abort() is a few small frames above the system call that raised the signal.
bool came_from_abort(const siginfo_t& info, const ucontext_t& context) {
  constexpr size_t kWords = 64;
  if (info.si_signo != SIGABRT || info.si_code != SI_TKILL || info.si_pid != sys::pid()) return false;
  const uint64_t* stack = arch::stack_of_raise(context);
  return stack != nullptr && std::any_of(stack, stack + kWords, [](uint64_t word) {
           return arch::strip_signature(word) - abort_code.address - 1 < abort_code.size;
         });
}

// Stands in for a handler in the two cases where the action goes back to the real default unseen by the hooks:
// the kernel does that for SA_RESETHAND, and abort() does it once a handler has returned.
void relay(int signal, siginfo_t* info, void* context) {
  Request& request = requests[signal];
  if ((request.handler_flags & SA_RESETHAND) != 0) signals::set_handler(signal, handler::on_signal);
  request.handler.load()(signal, info, context);
  if (signal == SIGABRT && info != nullptr && came_from_abort(*info, *static_cast<ucontext_t*>(context))) {
    handler::on_signal(signal, info, context);
  }
}

// What the kernel gets for what the program asked.
struct sigaction adapted(int signal, struct sigaction action) {
  if (action.sa_handler == SIG_DFL) return signals::action_for(handler::on_signal);
  if (action.sa_handler == SIG_IGN) return action;
  if (signal == SIGABRT || (action.sa_flags & SA_RESETHAND) != 0) action.sa_sigaction = relay;
  // SA_SIGINFO makes the kernel leave the fault's details on the stack, where the capture finds them after the
  // handler has raised the signal again. Without SA_ONSTACK, a stack overflow would reach no handler at all.
  action.sa_flags = (action.sa_flags & ~static_cast<int>(SA_RESETHAND)) | SA_SIGINFO;
  if (signal == SIGSEGV) action.sa_flags |= SA_ONSTACK;
  return action;
}

// What the program sees for what the kernel has.
struct sigaction as_requested(int signal, struct sigaction action) {
  const Request& request = requests[signal];
  if (action.sa_sigaction == handler::on_signal) {
    const sys::SignalSet mask = request.default_mask;
    action = {};
    action.sa_flags = request.default_flags;
    std::memcpy(&action.sa_mask, &mask, sizeof mask);
  } else if (action.sa_sigaction == relay || (action.sa_handler != SIG_DFL && action.sa_sigaction == request.handler)) {
    action.sa_sigaction = request.handler;
    action.sa_flags = (action.sa_flags & ~kChangedFlags) | (request.handler_flags & kChangedFlags);
  }
  return action;
}

sighandler_t set_plain_handler(int signal, sighandler_t handler, int flags) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = flags;
  if ((flags & SA_NODEFER) == 0) sigaddset(&action.sa_mask, signal);
  return hooked_sigaction(signal, &action, &action) == 0 ? action.sa_handler : SIG_ERR;
}

bool concerns_us(int signal) { return signals::is_fatal(signal) && hooks_act; }

void find_abort() {
  Dl_info place{};
  void* symbol = nullptr;
  if (dladdr1(reinterpret_cast<void*>(&std::abort), &place, &symbol, RTLD_DL_SYMENT) != 0 && symbol != nullptr) {
    abort_code = {memory::address_of(place.dli_saddr), static_cast<const Elf64_Sym*>(symbol)->st_size};
  }
}

}  // namespace

void take(bool hooked) {
  owner = sys::pid();
  hooks_act = hooked;
  if (hooked && abort_code.size == 0) find_abort();
  for (const int signal : signals::kFatal) {
    struct sigaction action = {};
    if (real_sigaction(signal, nullptr, &action) != 0) continue;
    action = as_requested(signal, action);
    record(signal, action);
    if (hooked || action.sa_handler == SIG_DFL) action = adapted(signal, action);
    real_sigaction(signal, &action, nullptr);
  }
}

void release() {
  hooks_act = false;
  for (const int signal : signals::kFatal) {
    struct sigaction action = {};
    if (real_sigaction(signal, nullptr, &action) != 0) continue;
    action = as_requested(signal, action);
    real_sigaction(signal, &action, nullptr);
  }
}

void after_fork() { owner = sys::pid(); }

bool is_ours(int signal) {
  struct sigaction action = {};
  return real_sigaction(signal, nullptr, &action) == 0 && action.sa_sigaction == handler::on_signal;
}

int hooked_sigaction(int signal, const struct sigaction* action, struct sigaction* previous) {
  if (!concerns_us(signal)) return real_sigaction(signal, action, previous);
  struct sigaction current = {};
  if (real_sigaction(signal, nullptr, &current) != 0) return -1;
  current = as_requested(signal, current);
  if (action != nullptr) {
    const bool is_owner = owner == sys::pid();
    if (is_owner) record(signal, *action);
    const struct sigaction given = is_owner || action->sa_handler == SIG_DFL ? adapted(signal, *action) : *action;
    if (real_sigaction(signal, &given, nullptr) != 0) return -1;
  }
  if (previous != nullptr) *previous = current;
  return 0;
}

sighandler_t hooked_signal(int signal, sighandler_t handler) {
  if (!concerns_us(signal) || handler == SIG_ERR) return real_signal(signal, handler);
  return set_plain_handler(signal, handler, SA_RESTART);
}

sighandler_t hooked_sysv_signal(int signal, sighandler_t handler) {
  if (!concerns_us(signal) || handler == SIG_ERR) return real_sysv_signal(signal, handler);
  return set_plain_handler(signal, handler, static_cast<int>(SA_RESETHAND) | SA_NODEFER);
}

}  // namespace segvcatch::actions
