#include "arm/masks.h"

#include "arm/actions.h"
#include "arm/alt_stack.h"
#include "safe/sys.h"
#include "safe/text.h"

namespace segvcatch::masks {
namespace {

using sys::signal_bit;
using sys::SignalSet;

constexpr SignalSet kFaults = signal_bit(SIGSEGV) | signal_bit(SIGBUS) | signal_bit(SIGILL) | signal_bit(SIGFPE);

SignalSet bits_of(const sigset_t& set) {
  SignalSet bits = 0;
  std::memcpy(&bits, &set, sizeof bits);
  return bits;
}

void assign(sigset_t& set, SignalSet bits) { std::memcpy(&set, &bits, sizeof bits); }

// A full set, from which a library may have taken a few, such as a profiler's. One that names the faults on
// purpose is far smaller.
bool is_nearly_full(SignalSet set) { return __builtin_popcountll(set) >= 48; }

// A return from a handler, or a siglongjmp, changes the mask unseen. So the flag counts only while the mask fits it.
bool is_pretending(bool flag, SignalSet real) { return flag && (real & kFaults) == 0 && is_nearly_full(real); }

int set_mask(Setter* real, int how, const sigset_t* set, sigset_t* previous) {
  bool* pretends = alt_stack::pretends_to_block_faults();
  const bool is_valid = set == nullptr || how == SIG_BLOCK || how == SIG_UNBLOCK || how == SIG_SETMASK;
  const bool blocks_all = set != nullptr && how != SIG_UNBLOCK && is_nearly_full(bits_of(*set));
  if (pretends == nullptr || !is_valid || !(*pretends || blocks_all)) return real(how, set, previous);

  sigset_t mask = {};
  if (const int error = real(SIG_BLOCK, nullptr, &mask)) return error;
  const SignalSet current = bits_of(mask);
  const SignalSet believed = is_pretending(*pretends, current) ? current | kFaults : current;
  if (set != nullptr) {
    SignalSet wanted = bits_of(*set);
    if (how != SIG_SETMASK) wanted = how == SIG_BLOCK ? believed | wanted : believed & ~wanted;
    // Another runtime's handler must not come to run where it would not have.
    *pretends = is_nearly_full(wanted) && (wanted & kFaults) == kFaults && (current & kFaults) == 0 &&
                actions::is_ours(SIGSEGV);
    assign(mask, *pretends ? wanted & ~kFaults : wanted);
    if (const int error = real(SIG_SETMASK, &mask, nullptr)) return error;
  }
  if (previous != nullptr) assign(*previous, believed);
  return 0;
}

}  // namespace

int hooked_pthread_sigmask(int how, const sigset_t* set, sigset_t* previous) {
  return set_mask(real_pthread_sigmask, how, set, previous);
}

int hooked_sigprocmask(int how, const sigset_t* set, sigset_t* previous) {
  return set_mask(real_sigprocmask, how, set, previous);
}

bool put_off(int signal, const siginfo_t* info, ucontext_t* context) {
  bool* pretends = alt_stack::pretends_to_block_faults();
  if (pretends == nullptr || !*pretends || (signal_bit(signal) & kFaults) == 0 || info == nullptr ||
      info->si_code > 0 || !is_pretending(true, bits_of(context->uc_sigmask))) {
    return false;
  }
  *pretends = false;
  assign(context->uc_sigmask, bits_of(context->uc_sigmask) | kFaults);
  if (info->si_code == SI_TKILL) {
    sys::call(SYS_rt_tgsigqueueinfo, sys::pid(), sys::tid(), signal, info);
  } else if (sys::call(SYS_rt_sigqueueinfo, sys::pid(), signal, info) != 0) {
    sys::call(SYS_kill, sys::pid(), signal);  // only the main thread may pass on another process's details
  }
  return true;
}

}  // namespace segvcatch::masks
