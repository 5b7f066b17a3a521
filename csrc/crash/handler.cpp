#include "crash/handler.h"

#include "capture/election.h"
#include "crash/crash.h"
#include "crash/death.h"
#include "crash/muting.h"
#include "hooks/masks.h"
#include "safe/arch.h"
#include "safe/guard.h"
#include "safe/memory.h"

namespace segvcatch::handler {
namespace {

using memory::address_of;

Event event = {};
alignas(16) char stack[Collector::kStackBytes];

void on_stop_signal(int /*signal*/, siginfo_t* /*info*/, void* context) {
  crash::parking.park(address_of(context), election::after_any_crash());
}

void respond(void* /*unused*/) {
  muting::take_all_signals(on_signal, on_stop_signal);
  crash::capture_and_report(event);
}

// The kernel puts both arguments in the frame that it builds right under the handler's.
bool is_in_signal_frame(const void* argument, uint64_t handler_stack) {
  constexpr uint64_t kSignalFrameBytes = 512;
  return address_of(argument) - handler_stack < kSignalFrameBytes;
}

}  // namespace

void on_signal(int signal, siginfo_t* info, void* context) {
  auto* const interrupted = static_cast<ucontext_t*>(context);
  if (guard::intercept(info, context) || masks::defer(signal, info, interrupted)) return;
  // A handler that chains to us calls this with a mask of its own.
  sys::change_mask(SIG_BLOCK, sys::kAllSignals);
  switch (election::crashing_thread.take()) {
    case Claim::Result::kTaken: break;
    case Claim::Result::kAlreadyOurs:
      // Watchdogs and people send their signal more than once.
      if (!signals::is_own_failure(*info, *interrupted) || guard::fail_trapped_call(*info, *interrupted)) return;
      death::now(event.delivery.signal, event.delivery.info);
    case Claim::Result::kAnothers: on_stop_signal(signal, info, context); death::now(signal, address_of(info));
  }
  const uint64_t own_stack = address_of(__builtin_dwarf_cfa());
  const bool by_kernel = is_in_signal_frame(info, own_stack) && is_in_signal_frame(context, own_stack);
  event.kind = EventKind::kCrash;
  event.context = address_of(context);
  event.delivery = {signal, address_of(info), errno, address_of(__builtin_return_address(0)), own_stack, by_kernel};
  arch::call_on_stack(respond, nullptr, stack + sizeof stack);
  death::on_return(signal, address_of(info), by_kernel ? interrupted : nullptr);
}

}  // namespace segvcatch::handler
