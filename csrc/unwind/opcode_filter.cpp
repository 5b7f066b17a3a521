#include "unwind/opcode_filter.h"

#include "safe/arch.h"
#include "safe/memory.h"

namespace segvcatch {
namespace {

constexpr uint8_t kNop = 0x00;
constexpr uint8_t kNegateReturnAddressState = 0x2d;
constexpr uint8_t kLowUser = 0x1c;   // no libunwind accepts it
constexpr int kMaxNumberBytes = 10;  // of 64 bits in LEB128

// An instruction's operands, or null if libunwind does not know it. A digit is that many bytes, `n` is a number in
// LEB128, `b` is a block that starts with its length, and `p` is a pointer.
const char* operands_of(uint8_t opcode) {
  if (opcode >= 0x40) return opcode >> 6 == 2 ? "n" : "";  // DW_CFA_offset, or DW_CFA_advance_loc and DW_CFA_restore
  switch (opcode) {
    case kNop:
    case 0x0a:  // DW_CFA_remember_state
    case 0x0b:  // DW_CFA_restore_state
      return "";
    case 0x01:  // DW_CFA_set_loc
      return "p";
    case 0x02:  // DW_CFA_advance_loc1
      return "1";
    case 0x03:  // DW_CFA_advance_loc2
      return "2";
    case 0x04:  // DW_CFA_advance_loc4
      return "4";
    case 0x06:  // DW_CFA_restore_extended
    case 0x07:  // DW_CFA_undefined
    case 0x08:  // DW_CFA_same_value
    case 0x0d:  // DW_CFA_def_cfa_register
    case 0x0e:  // DW_CFA_def_cfa_offset
    case 0x13:  // DW_CFA_def_cfa_offset_sf
    case 0x2e:  // DW_CFA_GNU_args_size
      return "n";
    case 0x05:  // DW_CFA_offset_extended
    case 0x09:  // DW_CFA_register
    case 0x0c:  // DW_CFA_def_cfa
    case 0x11:  // DW_CFA_offset_extended_sf
    case 0x12:  // DW_CFA_def_cfa_sf
    case 0x2f:  // DW_CFA_GNU_negative_offset_extended
      return "nn";
    case 0x0f:  // DW_CFA_def_cfa_expression
      return "b";
    case 0x10:  // DW_CFA_expression
    case 0x16:  // DW_CFA_val_expression
      return "nb";
    default: return nullptr;
  }
}

// The low bits of a DW_EH_PE encoding give the pointer's size.
char pointer_kind(uint8_t encoding) { return "8n248888"[encoding & 7]; }

bool is_about_signing(uint8_t opcode) { return arch::kName == "arm64" && opcode == kNegateReturnAddressState; }

}  // namespace

void OpcodeFilter::apply(uint64_t address, uint64_t& word) {
  if (address == edited_address_) word = edited_word_;
  if (next_ >= end_ || next_ - address >= sizeof word) return;
  auto* bytes = reinterpret_cast<uint8_t*>(&word);
  while (next_ < end_ && next_ - address < sizeof word) {
    uint8_t& opcode = bytes[next_++ - address];
    if (is_about_signing(opcode)) opcode = kNop;
    if (const char* operands = operands_of(opcode)) {
      for (const char kind : View(operands)) skip_operand(kind == 'p' ? pointer_kind(pointer_encoding_) : kind);
    } else {
      opcode = kLowUser;
      end_ = next_;
    }
  }
  edited_address_ = address;
  edited_word_ = word;
}

uint64_t OpcodeFilter::read_number() {
  uint64_t number = 0;
  for (int i = 0; i < kMaxNumberBytes; ++i) {
    const uint64_t byte = memory::get<uint8_t>(next_++);
    number |= (byte & 0x7f) << (7 * i);
    if (byte < 0x80) break;
  }
  return number;
}

void OpcodeFilter::skip_operand(char kind) {
  if (kind == 'n') {
    read_number();
  } else {
    const uint64_t size = kind == 'b' ? read_number() : kind - '0';
    next_ = next_ < end_ && size < end_ - next_ ? next_ + size : end_;
  }
}

}  // namespace segvcatch
