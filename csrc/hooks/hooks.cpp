#include "hooks/hooks.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <sched.h>

#include <utility>

#include "hooks/actions.h"
#include "hooks/alt_stack.h"
#include "hooks/masks.h"
#include "hooks/thread_count.h"
#include "linker/patch.h"
#include "safe/signals.h"

namespace segvcatch::hooks {
namespace {

using Redirects = std::vector<patch::Redirect>;

// Never destroyed: the hooks are in use until the process ends.
std::vector<void*>& definers = *new std::vector<void*>;
Redirects& usual = *new Redirects;
Redirects& for_watching = *new Redirects;
bool installed;
bool watching_installed;
Callbacks ours;
void (*real_exit)(int);

void hooked_exit(int status) {
  ours.before_exit(status);
  real_exit(status);
}

// `Tag` tells apart the functions of one type.
template <int Tag, typename... Arguments>
struct Exec {
  static inline int (*real)(Arguments...);

  static int hooked(Arguments... arguments) {
    ours.before_exec();
    const int result = real(arguments...);
    ours.after_failed_exec();
    return result;
  }
};

// Ids, capabilities and namespaces belong to a thread. The kernel refuses some changes in a process with several, and
// glibc aborts if a new id is granted to one thread and refused to another.
template <typename Call>
auto with_no_other_thread(Call call) {
  const bool has_stepped_aside = ours.before_thread_change();
  const auto result = call();
  const int error = errno;
  if (has_stepped_aside) ours.after_thread_change();
  errno = error;
  return result;
}

// A new pid namespace is only for children. It needs no help, and no thread can be started after it.
bool is_only_for_children(long number, long first, long second) {
  return (number == SYS_unshare && static_cast<int>(first) == CLONE_NEWPID) ||
         (number == SYS_setns && static_cast<int>(second) == CLONE_NEWPID);
}

// Each of these functions takes at most three words. `Tag` tells apart those that make the same system call.
template <long Number, int Tag = 0>
struct ThreadChange {
  static inline int (*real)(long, long, long);

  static int hooked(long a, long b, long c) {
    return is_only_for_children(Number, a, b) ? real(a, b, c) : with_no_other_thread([=] { return real(a, b, c); });
  }
};

long (*real_syscall)(long, long, long, long, long, long, long);

__attribute__((noinline)) long change_thread_by_number(long number, long a, long b) {
  return with_no_other_thread([=] { return real_syscall(number, a, b, 0, 0, 0, 0); });
}

// libcap and ctypes go this way. Any other call is passed on by a jump, which leaves no frame.
long hooked_syscall(long number, long a, long b, long c, long d, long e, long f) {
  const int wanted = static_cast<int>(number);
  if ((wanted == SYS_capset || wanted == SYS_setns || wanted == SYS_unshare) && !is_only_for_children(wanted, a, b))
    return change_thread_by_number(number, a, b);
  return real_syscall(number, a, b, c, d, e, f);
}

// RTLD_DEFAULT could find a sanitizer's or a JVM's wrapper, which would then call us again.
template <typename Function>
void hook(std::initializer_list<const char*> names, Function*& real, Function* replacement,
          Redirects& redirects = usual) {
  bool found = false;
  for (const char* name : names) {
    for (void* library : definers) {
      void* original = dlsym(library, name);
      if (original == nullptr) continue;
      if (!std::exchange(found, true)) real = reinterpret_cast<Function*>(original);
      redirects.push_back({name, original, reinterpret_cast<void*>(replacement)});
    }
  }
}

// A wrapper that hides its pointer to the real function goes round the hooks. Asking for an action changes nothing.
bool calls_reach_the_hooks() {
  auto* const outermost = reinterpret_cast<decltype(signals::real_sigaction)>(dlsym(RTLD_DEFAULT, "sigaction"));
  const unsigned earlier = actions::calls;
  struct sigaction action = {};
  return outermost != nullptr && outermost(SIGUSR1, nullptr, &action) == 0 && actions::calls != earlier;
}

template <typename Function>
void hook_for_watching(const char* name) {
  hook({name}, Function::real, Function::hooked, for_watching);
}

void resolve_for_watching() {
  using Strings = char* const*;
  hook_for_watching<Exec<0, const char*, Strings>>("execv");
  hook_for_watching<Exec<1, const char*, Strings>>("execvp");
  hook_for_watching<Exec<0, const char*, Strings, Strings>>("execve");
  hook_for_watching<Exec<1, const char*, Strings, Strings>>("execvpe");
  hook_for_watching<Exec<0, int, Strings, Strings>>("fexecve");
  hook_for_watching<ThreadChange<SYS_capset>>("capset");
  hook_for_watching<ThreadChange<SYS_setns>>("setns");
  hook_for_watching<ThreadChange<SYS_unshare>>("unshare");
  hook_for_watching<ThreadChange<SYS_setuid>>("setuid");
  hook_for_watching<ThreadChange<SYS_setgid>>("setgid");
  hook_for_watching<ThreadChange<SYS_setreuid>>("setreuid");
  hook_for_watching<ThreadChange<SYS_setregid>>("setregid");
  hook_for_watching<ThreadChange<SYS_setresuid>>("setresuid");
  hook_for_watching<ThreadChange<SYS_setresgid>>("setresgid");
  hook_for_watching<ThreadChange<SYS_setgroups>>("setgroups");
  hook_for_watching<ThreadChange<SYS_setresuid, 1>>("seteuid");
  hook_for_watching<ThreadChange<SYS_setresgid, 1>>("setegid");
  hook_for_watching<ThreadChange<SYS_setgroups, 1>>("initgroups");
  hook({"syscall"}, real_syscall, hooked_syscall, for_watching);
  hook({"fopen", "fopen64"}, thread_count::real_fopen, thread_count::hooked_fopen, for_watching);
}

void undo(Redirects reversed) {
  for (patch::Redirect& redirect : reversed) std::swap(redirect.from, redirect.to);
  patch::redirect_exports(definers, reversed);
}

}  // namespace

void resolve(const Callbacks& callbacks) {
  ours = callbacks;
  // Before glibc 2.34, libpthread has pthread_create and a sigaction of its own.
  for (const char* name : {LIBC_SO, LIBPTHREAD_SO}) {
    if (!definers.empty() && dlsym(definers[0], "pthread_create") != nullptr) break;
    if (void* library = dlopen(name, RTLD_NOLOAD | RTLD_LAZY)) definers.push_back(library);
  }
  hook({"sigaction", "__sigaction"}, signals::real_sigaction, actions::hooked_sigaction);
  hook({"signal", "bsd_signal"}, actions::real_signal, actions::hooked_signal);
  hook({"sysv_signal", "__sysv_signal"}, actions::real_sysv_signal, actions::hooked_sysv_signal);
  hook({"pthread_sigmask"}, masks::real_pthread_sigmask, masks::hooked_pthread_sigmask);
  hook({"sigprocmask"}, masks::real_sigprocmask, masks::hooked_sigprocmask);
  hook({"pthread_create"}, alt_stack::real_pthread_create, alt_stack::hooked_pthread_create);
  hook({"_exit", "_Exit"}, real_exit, hooked_exit);
  dlerror();  // a name that libc lacks is no error of the program's
}

bool install(bool is_watched) {
  if (!installed && !usual.empty()) {
    installed = patch::redirect_exports(definers, usual) && calls_reach_the_hooks();
    if (!installed) undo(usual);
  }
  if (installed && is_watched && !std::exchange(watching_installed, true)) {
    if (for_watching.empty()) resolve_for_watching();
    patch::redirect_exports(definers, for_watching);
  }
  return installed;
}

void remove() {
  if (std::exchange(watching_installed, false)) undo(for_watching);
  if (std::exchange(installed, false)) undo(usual);
}

}  // namespace segvcatch::hooks
