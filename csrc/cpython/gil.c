#include "cpython/gil.h"

#include "cpython/internals.h"

typedef struct _gil_runtime_state Gil;

// Its place in _PyRuntime changes even within a version, so it is found by what it holds.
void* segvcatch_find_gil(void) {
  const PyThreadState* own = PyThreadState_Get();
  for (size_t at = 0; at + sizeof(Gil) <= sizeof _PyRuntime; at += _Alignof(Gil)) {
    Gil* gil = (Gil*)((char*)&_PyRuntime + at);
    uint64_t holder = 0;
    int locked = 0;
    memcpy(&holder, &gil->last_holder, sizeof holder);  // these two are atomic in some versions
    memcpy(&locked, &gil->locked, sizeof locked);
    if (holder == (uint64_t)own && locked == 1 && gil->interval != 0 && gil->interval < 1UL << 32) return gil;
  }
  return NULL;
}

void segvcatch_reset_gil(void* address) {
  Gil* gil = address;
  pthread_condattr_t clock;
  pthread_condattr_init(&clock);
  pthread_condattr_setclock(&clock, CLOCK_MONOTONIC);
  pthread_mutex_init(&gil->mutex, NULL);
  pthread_mutex_init(&gil->switch_mutex, NULL);
  pthread_cond_init(&gil->cond, &clock);
  pthread_cond_init(&gil->switch_cond, &clock);
  memset(&gil->locked, 0, sizeof gil->locked);
}
