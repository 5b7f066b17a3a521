// Edits call frame instructions as libunwind reads them, so that every version of it does the same with them.
// It may be used in a signal handler. python/segvcatch/symbols/unwind/opcode_filter.py does the same for saved stacks.
//
// - DW_CFA_AARCH64_negate_ra_state, which libunwind rejects before 1.7, becomes DW_CFA_nop. It only says whether the
//   return address is signed, and every return address is stripped anyway.
// - An opcode that libunwind does not know becomes one that it rejects. It would skip that one byte, run the operands
//   as instructions, and report success.
#pragma once

#include <cstdint>

namespace segvcatch {

class OpcodeFilter {
 public:
  OpcodeFilter() = default;
  // `pointer_encoding` is that of the function's address, and so of DW_CFA_set_loc's operand.
  OpcodeFilter(uint64_t start, uint64_t end, uint8_t pointer_encoding)
      : next_(start), end_(end), pointer_encoding_(pointer_encoding) {}

  // Edits the word that was read at `address`. libunwind reads instructions in order, each word many times.
  void apply(uint64_t address, uint64_t& word);

 private:
  uint64_t read_number();
  void skip_operand(char kind);

  uint64_t next_ = 0;  // the first instruction that has not been looked at
  uint64_t end_ = 0;
  uint8_t pointer_encoding_ = 0;
  uint64_t edited_address_ = UINT64_MAX;
  uint64_t edited_word_ = 0;
};

}  // namespace segvcatch
