#include "capture/election.h"

#include "safe/settings.h"
#include "safe/sys.h"

namespace segvcatch {
namespace {

pid_t process_of(uint64_t holder) { return static_cast<pid_t>(holder >> 32); }
uint64_t calling_thread() { return static_cast<uint64_t>(sys::pid()) << 32 | static_cast<uint32_t>(sys::tid()); }

}  // namespace

Claim::Result Claim::take() {
  const uint64_t own = calling_thread();
  uint64_t holder = holder_;
  if (holder == own) return Result::kAlreadyOurs;
  const bool is_taken = process_of(holder) != process_of(own) && holder_.compare_exchange_strong(holder, own);
  return is_taken ? Result::kTaken : Result::kAnothers;
}

bool Claim::is_held() const {
  const uint64_t holder = holder_;
  return holder != 0 && process_of(holder) == sys::pid();
}

bool Claim::is_ours() const { return holder_ == calling_thread(); }

namespace election {

Deadline after_any_crash() { return Deadline::after(settings::current().timeout + kSecond); }

void wait_if_crashing() {
  if (crashing_thread.is_held() && !crashing_thread.is_ours()) after_any_crash().sleep_until();
}

}  // namespace election
}  // namespace segvcatch
