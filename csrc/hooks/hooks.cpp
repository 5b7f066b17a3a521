#include "hooks/hooks.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>

#include <utility>

#include "hooks/actions.h"
#include "hooks/alt_stack.h"
#include "hooks/masks.h"
#include "linker/patch.h"
#include "safe/signals.h"

namespace segvcatch::hooks {
namespace {

using Redirects = std::vector<patch::Redirect>;

// Never destroyed: the hooks are in use until the process ends.
std::vector<void*>& definers = *new std::vector<void*>;
Redirects& usual = *new Redirects;
Redirects& of_exec = *new Redirects;
bool installed;
bool exec_installed;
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
void hook_exec(const char* name) {
  hook({name}, Function::real, Function::hooked, of_exec);
}

void resolve_exec() {
  using Strings = char* const*;
  hook_exec<Exec<0, const char*, Strings>>("execv");
  hook_exec<Exec<1, const char*, Strings>>("execvp");
  hook_exec<Exec<0, const char*, Strings, Strings>>("execve");
  hook_exec<Exec<1, const char*, Strings, Strings>>("execvpe");
  hook_exec<Exec<0, int, Strings, Strings>>("fexecve");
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

bool install(bool with_exec) {
  if (!installed && !usual.empty()) {
    installed = patch::redirect_exports(definers, usual) && calls_reach_the_hooks();
    if (!installed) undo(usual);
  }
  if (installed && with_exec && !std::exchange(exec_installed, true)) {
    if (of_exec.empty()) resolve_exec();
    patch::redirect_exports(definers, of_exec);
  }
  return installed;
}

void remove() {
  if (std::exchange(exec_installed, false)) undo(of_exec);
  if (std::exchange(installed, false)) undo(usual);
}

}  // namespace segvcatch::hooks
