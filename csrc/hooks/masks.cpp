#include "hooks/masks.h"

#include "hooks/actions.h"
#include "hooks/alt_stack.h"
#include "safe/signals.h"

namespace segvcatch::masks {
namespace {

using signals::bits_of;
using sys::signal_bit;
using sys::SignalSet;

// The kernel takes the first two out of any mask, and glibc the two that it uses itself.
constexpr SignalSet kNeverBlocked = signal_bit(SIGKILL) | signal_bit(SIGSTOP) | signal_bit(32) | signal_bit(33);

bool is_nearly_full(SignalSet set) { return __builtin_popcountll(set) >= 48; }

SignalSet secretly_open(const Belief& belief, SignalSet real) {
  return ((real ^ belief.real) & ~kNeverBlocked) == 0 ? belief.secretly_open : 0;
}

// Only a signal that comes to us first can be kept from the program's handler.
SignalSet can_be_open(SignalSet blocked) {
  SignalSet open = 0;
  for (const int signal : signals::kFatal) {
    if ((blocked & signals::kFaultSet & signal_bit(signal)) != 0 && actions::comes_to_us(signal))
      open |= signal_bit(signal);
  }
  return open;
}

int set_mask(Setter* real, int how, const sigset_t* set, sigset_t* previous) {
  Belief* belief = alt_stack::belief();
  const bool is_valid = set == nullptr || how == SIG_BLOCK || how == SIG_UNBLOCK || how == SIG_SETMASK;
  const bool blocks_all = set != nullptr && how != SIG_UNBLOCK && masks::is_nearly_full(*set);
  if (belief == nullptr || !is_valid || (belief->secretly_open == 0 && !blocks_all)) return real(how, set, previous);

  sigset_t mask = {};
  if (const int error = real(SIG_BLOCK, nullptr, &mask)) return error;
  const SignalSet current = bits_of(mask);
  const SignalSet believed = current | secretly_open(*belief, current);
  if (set != nullptr) {
    SignalSet wanted = bits_of(*set);
    if (how != SIG_SETMASK) wanted = how == SIG_BLOCK ? believed | wanted : believed & ~wanted;
    const SignalSet open = is_nearly_full(wanted) ? can_be_open(wanted & ~current) : 0;
    *belief = {open, wanted & ~open};
    signals::assign(mask, wanted & ~open);
    if (const int error = real(SIG_SETMASK, &mask, nullptr)) return error;
  }
  if (previous != nullptr) signals::assign(*previous, believed);
  return 0;
}

}  // namespace

bool is_nearly_full(const sigset_t& set) { return is_nearly_full(bits_of(set)); }

int hooked_pthread_sigmask(int how, const sigset_t* set, sigset_t* previous) {
  return set_mask(real_pthread_sigmask, how, set, previous);
}

int hooked_sigprocmask(int how, const sigset_t* set, sigset_t* previous) {
  return set_mask(real_sigprocmask, how, set, previous);
}

SignalSet open_faults(Belief& belief, SignalSet except) {
  const SignalSet current = sys::change_mask(SIG_BLOCK, 0);
  const SignalSet open = is_nearly_full(current) ? can_be_open(current & ~except) : 0;
  if (open == 0) return 0;
  belief = {open | secretly_open(belief, current), current & ~open};
  sys::change_mask(SIG_UNBLOCK, open);
  return open;
}

void close_faults(SignalSet signals) {
  Belief* belief = alt_stack::belief();
  if (belief == nullptr || (belief->secretly_open & signals) == 0) return;
  const SignalSet closed = secretly_open(*belief, sys::change_mask(SIG_BLOCK, 0)) & signals;
  sys::change_mask(SIG_BLOCK, closed);
  *belief = {belief->secretly_open & ~closed, belief->real | closed};
}

bool was_believed_blocked(int signal, const ucontext_t* context) {
  const Belief* belief = alt_stack::belief();
  return belief != nullptr && (belief->secretly_open & signal_bit(signal)) != 0 && context != nullptr &&
         secretly_open(*belief, bits_of(context->uc_sigmask)) != 0;
}

FaultsOpen::FaultsOpen() : mask_(sys::change_mask(SIG_UNBLOCK, can_be_open(signals::kFaultSet))) {}

bool defer(int signal, const siginfo_t* info, ucontext_t* context) {
  const bool is_believed_blocked = was_believed_blocked(signal, context);
  const bool came_to_own_thread = (signal_bit(signal) & signals::kFaultSet) != 0 && is_own_thread();
  if (!(is_believed_blocked || came_to_own_thread) || info->si_code > 0) return false;
  if (is_believed_blocked) {
    Belief& belief = *alt_stack::belief();
    belief = {belief.secretly_open & ~signal_bit(signal), belief.real | signal_bit(signal)};
  }
  sigaddset(&context->uc_sigmask, signal);
  sys::change_mask(SIG_BLOCK, signal_bit(signal));  // the handler may have SA_NODEFER
  if (info->si_code == SI_TKILL) {
    sys::call(SYS_rt_tgsigqueueinfo, sys::pid(), sys::tid(), signal, info);
    return true;
  }
  // This goes to the whole process. The kernel lets the sender's details pass only under the caller's own id.
  if (sys::call(SYS_rt_sigqueueinfo, sys::tid(), signal, info) != 0) sys::call(SYS_kill, sys::pid(), signal);
  return true;
}

}  // namespace segvcatch::masks
