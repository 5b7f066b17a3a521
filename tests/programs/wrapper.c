// Preloaded, it wraps libc's functions as the JDK's libjsig does: it looks up the real ones before anything else runs.
// With HIDE, it keeps them where no search can find them.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>

#ifdef HIDE
#define KEY 0x5a5a5a5a
#else
#define KEY 0
#endif

static volatile uintptr_t real_sigaction, real_pthread_create;

__attribute__((constructor)) static void look_up(void) {
  real_sigaction = (uintptr_t)dlsym(RTLD_NEXT, "sigaction") ^ KEY;
  real_pthread_create = (uintptr_t)dlsym(RTLD_NEXT, "pthread_create") ^ KEY;
}

int sigaction(int number, const struct sigaction* action, struct sigaction* previous) {
  return ((__typeof__(sigaction)*)(real_sigaction ^ KEY))(number, action, previous);
}

int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*routine)(void*), void* argument) {
  return ((__typeof__(pthread_create)*)(real_pthread_create ^ KEY))(thread, attributes, routine, argument);
}
