#include "arm/hooks.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>

#include <utility>

#include "arm/actions.h"
#include "arm/alt_stack.h"
#include "arm/handler.h"
#include "arm/masks.h"
#include "arm/patch.h"
#include "safe/signals.h"

namespace segvcatch::hooks {
namespace {

// Never destroyed: the hooks are in use until the process ends.
std::vector<void*>& definers = *new std::vector<void*>;
std::vector<patch::Redirect>& redirects = *new std::vector<patch::Redirect>;
bool installed;
void (*real_exit)(int);

void hooked_exit(int status) {
  handler::wait_if_crashing();
  real_exit(status);
}

// RTLD_DEFAULT could find a sanitizer's or a JVM's wrapper, which would then call us again.
template <typename Function>
void hook(std::initializer_list<const char*> names, Function*& real, Function* replacement) {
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

void undo() {
  std::vector<patch::Redirect> reversed = redirects;
  for (patch::Redirect& redirect : reversed) std::swap(redirect.from, redirect.to);
  patch::redirect_exports(definers, reversed);
}

}  // namespace

void resolve() {
  if (!definers.empty()) return;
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

bool install() {
  if (installed || redirects.empty()) return installed;
  installed = patch::redirect_exports(definers, redirects);
  if (!installed) undo();
  return installed;
}

void remove() {
  if (std::exchange(installed, false)) undo();
}

}  // namespace segvcatch::hooks
