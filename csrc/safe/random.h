// Numbers for names that no other process has.
#pragma once

#include "safe/clock.h"
#include "safe/sys.h"

namespace segvcatch {

inline uint64_t random_word() {
  uint64_t word = 0;
  constexpr int kNoBlocking = 1;  // GRND_NONBLOCK
  if (sys::call(SYS_getrandom, &word, sizeof word, kNoBlocking) != sizeof word) {
    sys::File("/dev/urandom", O_RDONLY).read(&word, sizeof word);
  }
  // These keep names apart even if both sources failed. The stack's address differs from run to run.
  constexpr uint64_t kMixer = 0x9e3779b97f4a7c15;
  const uint64_t moment = static_cast<uint64_t>(clock::calendar()) * kMixer + sys::tid();
  return word ^ (moment * kMixer + reinterpret_cast<uint64_t>(&word)) * kMixer;
}

}  // namespace segvcatch
