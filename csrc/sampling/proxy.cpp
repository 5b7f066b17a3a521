#include "sampling/proxy.h"

#include "safe/sys.h"
#include "sampling/status.h"

namespace segvcatch::watch::proxy {
namespace {

constexpr Microseconds kLongSleep = 3600 * kSecond;

enum : uint8_t { kIdle, kWorking, kDismissed };

std::atomic<uint32_t> state;
void (*next_job)(void*);
void* next_argument;

void change_to(uint32_t next) {
  state = next;
  clock::wake_sleepers(state);
}

void wait_while(uint32_t current) {
  while (state == current) clock::sleep_while(state, current, kLongSleep);
}

bool hand_over(void (*job)(void*), void* argument) {
  if (state != kIdle) return false;
  next_job = job;
  next_argument = argument;
  change_to(kWorking);
  return true;
}

}  // namespace

void reset() { state = kIdle; }

void serve() {
  for (wait_while(kIdle); state == kWorking; wait_while(kIdle)) {
    next_job(next_argument);
    if (uint32_t expected = kWorking; state.compare_exchange_strong(expected, kIdle)) clock::wake_sleepers(state);
  }
}

void dismiss() { change_to(kDismissed); }

void start(void (*job)(void*)) { hand_over(job, nullptr); }

void run(void (*job)(void*), void* argument) {
  if (!status.is_watching(sys::pid()) || sys::tid() != status.thread) return job(argument);
  if (hand_over(job, argument)) wait_while(kWorking);  // as for a call: the job's own bounds hold
}

}  // namespace segvcatch::watch::proxy
