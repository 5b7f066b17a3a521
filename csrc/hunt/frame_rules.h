// Reads from .eh_frame how to step from one call to its caller. Compiled code needs only three registers for that, so a
// rule fits in a word and can be cached. libunwind cannot serve here: its fast path locks, allocates and keeps pipes.
#pragma once

#include <cstdint>

namespace segvcatch::hunt {

struct FrameRule {
  // How to find the canonical frame address (CFA), which is the caller's stack pointer.
  enum Base : uint8_t {
    kUnknown,
    kStackPointer,
    kFramePointer,
    kBelowFramePointer,  // it is stored there, and the frame pointer points to its own earlier value: a realigned stack
    kOutermost,
  };

  // In words. The last two are from the CFA, and 0 if the register is not saved.
  int64_t cfa_offset : 24;
  int64_t return_address_at : 18;
  int64_t frame_pointer_at : 18;
  uint64_t base : 3;
  uint64_t is_chosen : 1;  // the code belongs to a package that the user chose
};

namespace frame_rules {

// One thread's latest rules, by stack pointer. A walk can fetch from it without waiting for the return address.
struct Recent {
  struct {
    uint64_t key, rule;
  } entries[1024];
};

// The rule for the call that returns to `return_address`.
FrameRule find(uint64_t return_address, uint64_t stack_pointer, Recent& recent);
// After a library was unloaded.
void forget_all();
void after_fork();

}  // namespace frame_rules
}  // namespace segvcatch::hunt
