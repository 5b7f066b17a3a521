#include "safe/signal_frame.h"

#include "safe/arch.h"
#include "safe/elf_image.h"
#include "safe/memory.h"

// The first is assembly in safe/arch_*.cpp. It calls the third, adds the result to the stack pointer and to the
// handler's arguments, and jumps to the second.
extern "C" {
void segvcatch_enter_moved_frame(int, siginfo_t*, void*);
segvcatch::signals::Handler segvcatch_moved_handler;
uint64_t segvcatch_move_frame(const siginfo_t* info, ucontext_t* context, uint64_t frame);
}

namespace segvcatch::signal_frame {
namespace {

// A system call's write fails where ours would fault, and makes the main thread's stack grow as the kernel's would.
bool is_writable(Span span) {
  constexpr uint64_t kSmallestPage = 4096;
  const auto can_write = [](uint64_t word) {
    return sys::call(SYS_rt_sigprocmask, SIG_BLOCK, 0, word, sizeof word) == 0;
  };
  for (uint64_t below_end = sizeof(uint64_t); below_end < span.size; below_end += kSmallestPage) {
    if (!can_write(span.address + span.size - below_end)) return false;
  }
  return can_write(span.address);
}

// Returns how far the frame has moved.
uint64_t move(const siginfo_t* info, ucontext_t* context, uint64_t frame) {
  constexpr uint64_t kAlignment = 64;  // of the vector registers' area
  // Another handler that chains to this one calls it from a frame of its own.
  const uint64_t sp = frame + arch::kReturnAddressBytes;
  if (memory::address_of(context) != arch::signal_context_at(sp) ||
      memory::address_of(info) != arch::signal_info_at(sp)) {
    return 0;
  }
  const uint64_t bottom = memory::address_of(context->uc_stack.ss_sp);
  const uint64_t size = context->uc_stack.ss_size;
  const uint64_t interrupted = arch::stack_pointer_of(*context);
  const bool has_switched = frame - bottom < size && interrupted - bottom > size;
  if (!has_switched) return 0;

  const Span from = {frame, (bottom + size - frame) / sizeof(uint64_t) * sizeof(uint64_t)};
  const uint64_t distance = (interrupted - arch::kRedZone - (bottom + size)) & ~(kAlignment - 1);
  if (!is_writable({frame + distance, from.size})) return 0;
  // Not memcpy, which a sanitizer replaces with one that checks the stack below the stack pointer.
  for (uint64_t at = frame; at < frame + from.size; at += sizeof at) {
    *reinterpret_cast<volatile uint64_t*>(at + distance) = *reinterpret_cast<const uint64_t*>(at);
  }
  arch::relocate_context(*reinterpret_cast<ucontext_t*>(memory::address_of(context) + distance), distance);
  return distance;
}

}  // namespace

signals::Handler on_interrupted_stack(signals::Handler handler) {
  segvcatch_moved_handler = handler;
  return segvcatch_enter_moved_frame;
}

}  // namespace segvcatch::signal_frame

uint64_t segvcatch_move_frame(const siginfo_t* info, ucontext_t* context, uint64_t frame) {
  return segvcatch::signal_frame::move(info, context, frame);
}
