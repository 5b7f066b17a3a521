#include "unwind/shortcuts.h"

#include "safe/memory.h"

namespace segvcatch::shortcuts {
namespace {

using tables::Outcome;

constexpr int kConfirmations = 2;

struct Rule {
  uint64_t instruction;
  int confirmations;
  // The caller's stack pointer lies this far above the frame pointer, or else above the stack pointer. The first
  // holds for a frame whose size varies, so it is tried first.
  bool by_frame_pointer;
  uint64_t above_fp, above_sp;
  uint64_t saved_below[arch::kRegisterCount];  // under the caller's stack pointer; 0 if the register is unchanged

  bool apply(Registers& registers) const {
    const uint64_t sp = by_frame_pointer ? registers.values[arch::kFp] + above_fp : registers.sp() + above_sp;
    for (int i = 0; i < arch::kRegisterCount; ++i) {
      if (saved_below[i] != 0 && !memory::read(sp - saved_below[i], registers.values[i])) return false;
    }
    registers.values[arch::kSp] = sp;
    registers.values[arch::kPc] = arch::strip_signature(registers.values[arch::kReturnAddress]);
    return registers.pc() != 0;
  }

  bool predicts(Registers callee, const Registers& caller) const {
    return apply(callee) && std::equal(std::begin(callee.values), std::end(callee.values), caller.values);
  }
};

Rule rules[251];

}  // namespace

void forget() { std::fill(std::begin(rules), std::end(rules), Rule{}); }

Outcome step(Registers& registers, uint64_t instruction) {
  Rule& rule = rules[instruction % std::size(rules)];
  const Registers callee = registers;
  if (rule.instruction == instruction && rule.confirmations == kConfirmations) {
    if (rule.apply(registers)) return Outcome::kStepped;
    registers = callee;
    rule = {};
  }
  tables::SavedAt saved_at = {};
  const Outcome outcome = tables::step(registers, instruction, &saved_at);
  if (outcome != Outcome::kStepped) return outcome;
  if (rule.instruction == instruction) {
    rule.by_frame_pointer = rule.by_frame_pointer && rule.predicts(callee, registers);
    if (rule.predicts(callee, registers)) {
      ++rule.confirmations;
      return outcome;
    }
  }
  // A function that keeps no frame pointer leaves its caller's in the register.
  const bool has_own_frame_pointer = callee.values[arch::kFp] - callee.sp() < registers.sp() - callee.sp();
  rule = {
      instruction, 0, has_own_frame_pointer, registers.sp() - callee.values[arch::kFp], registers.sp() - callee.sp(),
      {}};
  for (int i = 0; i < arch::kRegisterCount; ++i)
    rule.saved_below[i] = saved_at[i] != 0 ? registers.sp() - saved_at[i] : 0;
  return outcome;
}

}  // namespace segvcatch::shortcuts
