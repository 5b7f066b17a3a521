#include "unwind/walker.h"

#include "safe/maps.h"
#include "safe/memory.h"
#include "unwind/modules.h"
#include "unwind/shortcuts.h"

namespace segvcatch {
namespace {

using tables::Outcome;

constexpr uint64_t kScanBytes = 64 << 10;  // more than the frames of hand-written and generated code take
constexpr int kConfirmingFrames = 6;       // a stale return address seldom leads to this many good ones
constexpr int kMaxSignalFrames = 64;       // only these can move the stack pointer down, and so form a loop
constexpr size_t kDeepStack = 1024;        // shortcuts pay off from here

bool is_code(uint64_t return_address) {
  return maps::is_executable(return_address - 1) || arch::is_signal_return(return_address);
}

bool is_return_address(uint64_t address) {
  uint64_t target = 0;
  return maps::is_executable(address - 1) && (arch::follows_call(address, target) || arch::is_signal_return(address));
}

// Whether the tables lead on from a guessed frame, through real calls, for as far as there are tables.
bool is_confirmed(Registers registers) {
  for (int i = 0; i < kConfirmingFrames && !arch::is_signal_return(registers.pc()); ++i) {
    const uint64_t sp = registers.sp();
    const Outcome outcome = tables::step(registers, registers.pc() - 1);
    if (outcome != Outcome::kStepped) return outcome != Outcome::kFailed;
    if (registers.sp() <= sp || !is_return_address(registers.pc())) return false;
  }
  return true;
}

// A function with no table cannot have been entered by a call that goes straight to one that has a table.
bool could_call_tableless_code(uint64_t return_address) {
  uint64_t target = 0;
  arch::follows_call(return_address, target);
  return target == 0 || (maps::is_executable(target) && !tables::covers(target));
}

// On x86_64, glibc ends the table of `clone` before the system call, since the new thread has no caller. The creator,
// which is often stopped right there, keeps its frame until it returns. The new thread has no return address on top.
bool step_out_of_clone(Registers& registers) {
  constexpr uint64_t kBytesToReturn = 8;  // from the end of the system call
  const uint64_t pc = registers.pc();
  for (uint64_t call = pc; call + arch::kSystemCallBytes + kBytesToReturn >= pc && call != 0; --call) {
    if (!arch::follows_system_call(call + arch::kSystemCallBytes) || tables::covers(call)) continue;
    return tables::step(registers, call - 1) == Outcome::kStepped && is_return_address(registers.pc());
  }
  return false;
}

// A program that was linked with an old libc, as many of conda's are, has no table for `_start`.
bool is_in_entry_point(uint64_t instruction) {
  constexpr uint64_t kEntryBytes = 64;
  const Module* program = modules::find(instruction);
  Elf64_Ehdr header{};
  return program != nullptr && program->load_order == 1 && read_elf_header(program->start, header) &&
         instruction - (program->bias + header.e_entry) < kEntryBytes;
}

uint64_t scan_end(uint64_t sp) {
  const Mapping* stack = maps::find(sp);
  return stack != nullptr && stack->readable() ? std::min(stack->end, sp + kScanBytes) : sp + kScanBytes;
}

}  // namespace

View trust_name(Trust trust) {
  constexpr const char* kNames[] = {"context", "cfi", "return_address", "frame_pointer", "scan"};
  return kNames[static_cast<size_t>(trust)];
}

bool Walker::step() {
  Registers caller = registers_;
  const bool is_first = trust_ == Trust::kContext;
  if (!is_first && arch::is_signal_return(registers_.pc())) {
    return ++signal_frames_ <= kMaxSignalFrames && arch::read_context(arch::signal_context_at(caller.sp()), caller) &&
           move_to(caller, Trust::kContext);
  }

  if (is_first && !maps::is_executable(registers_.pc())) {
    arch::return_from_fresh_call(caller);
    return is_return_address(caller.pc()) ? move_to(caller, Trust::kReturnAddress) : guess(true);
  }

  const uint64_t instruction = instruction_of(registers_.pc(), trust_);
  if (++depth_ == kDeepStack) shortcuts::forget();
  const Outcome outcome =
      depth_ < kDeepStack ? tables::step(caller, instruction) : shortcuts::step(caller, instruction);
  reached_start_ = outcome == Outcome::kOutermost ||
                   (outcome == Outcome::kNoTable && trust_ == Trust::kTable && is_in_entry_point(instruction));
  if (reached_start_) return false;
  // Only a function that has not called another yet may keep its return address in a register.
  const bool moved_out = caller.sp() > registers_.sp() || (is_first && caller.sp() == registers_.sp());
  if (outcome == Outcome::kStepped && moved_out && is_code(caller.pc())) return move_to(caller, Trust::kTable);
  caller = registers_;
  if (is_first && outcome == Outcome::kNoTable && step_out_of_clone(caller)) return move_to(caller, Trust::kTable);
  return guess(outcome != Outcome::kNoTable);
}

bool Walker::move_to(const Registers& caller, Trust trust) {
  registers_ = caller;
  trust_ = trust;
  return true;
}

// The frame pointer is followed when the scan comes to it, and not before: code that keeps none leaves an outer
// function's in the register, and following that would skip the frames between.
bool Walker::guess(bool has_table) {
  const auto fits = [has_table](const Registers& caller) {
    return is_return_address(caller.pc()) && (has_table || could_call_tableless_code(caller.pc()));
  };
  if (arch::kReturnAddress != arch::kPc && trust_ == Trust::kContext) {
    Registers caller = registers_;
    arch::return_from_fresh_call(caller);
    if (fits(caller) && is_confirmed(caller)) return move_to(caller, Trust::kScan);
  }

  const uint64_t sp = (registers_.sp() + 7) / 8 * 8;
  const uint64_t end = scan_end(sp);
  const uint64_t record_slot = registers_.values[arch::kFp] + 8;
  // Without libunwind nothing can be confirmed, and the frame pointer is the better guess.
  const bool trust_record = !tables::available() && record_slot > sp && record_slot < end &&
                            is_return_address(arch::strip_signature(memory::get(record_slot)));
  Registers unconfirmed{};
  for (uint64_t slot = trust_record ? record_slot : sp; slot < end; slot += 8) {
    const bool is_record = slot == record_slot;
    Registers caller = registers_;
    arch::return_through_slot(caller, slot, is_record);
    if (!(is_record ? is_return_address(caller.pc()) : fits(caller))) continue;
    if (is_confirmed(caller)) return move_to(caller, is_record ? Trust::kFramePointer : Trust::kScan);
    if (unconfirmed.pc() == 0) unconfirmed = caller;
    // Code that keeps a frame pointer cannot be unwound without it, and saves it next to the return address.
    arch::return_through_slot(caller, slot, true);
    if (is_confirmed(caller)) return move_to(caller, Trust::kScan);
  }
  return unconfirmed.pc() != 0 && move_to(unconfirmed, Trust::kScan);
}

}  // namespace segvcatch
