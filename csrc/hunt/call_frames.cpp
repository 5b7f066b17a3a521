#include "hunt/call_frames.h"

#include "safe/memory.h"

namespace segvcatch::hunt {
namespace {

using memory::address_of;

#if defined(__x86_64__)
constexpr uint64_t kFramePointer = 6, kStackPointer = 7;
#elif defined(__aarch64__)
constexpr uint64_t kFramePointer = 29, kStackPointer = 31;
#endif

enum : uint8_t {
  DW_EH_PE_udata4 = 0x03,
  DW_EH_PE_sdata4 = 0x0b,
  DW_EH_PE_datarel = 0x30,
  DW_OP_deref = 0x06,
  DW_OP_breg0 = 0x70,
};

enum : uint8_t {
  DW_CFA_nop = 0x00,
  DW_CFA_advance_loc1 = 0x02,
  DW_CFA_advance_loc2 = 0x03,
  DW_CFA_advance_loc4 = 0x04,
  DW_CFA_offset_extended = 0x05,
  DW_CFA_restore_extended = 0x06,
  DW_CFA_undefined = 0x07,
  DW_CFA_same_value = 0x08,
  DW_CFA_register = 0x09,
  DW_CFA_remember_state = 0x0a,
  DW_CFA_restore_state = 0x0b,
  DW_CFA_def_cfa = 0x0c,
  DW_CFA_def_cfa_register = 0x0d,
  DW_CFA_def_cfa_offset = 0x0e,
  DW_CFA_def_cfa_expression = 0x0f,
  DW_CFA_expression = 0x10,
  DW_CFA_offset_extended_sf = 0x11,
  DW_CFA_def_cfa_sf = 0x12,
  DW_CFA_def_cfa_offset_sf = 0x13,
  DW_CFA_AARCH64_negate_ra_state = 0x2d,
  DW_CFA_GNU_args_size = 0x2e,
  // These have an operand in their low six bits.
  DW_CFA_advance_loc = 0x40,
  DW_CFA_offset = 0x80,
  DW_CFA_restore = 0xc0,
};

// A read that fails gives 0, which ends every loop here.
struct Cursor {
  uint64_t at;

  template <typename T = uint8_t>
  T take() {
    at += sizeof(T);
    return memory::get<T>(at - sizeof(T));
  }
  int64_t leb128(bool is_signed = false) {
    uint64_t value = 0;
    uint8_t byte = 0x80;
    int shift = 0;
    for (; (byte & 0x80) != 0 && shift < 63; shift += 7) value |= ((byte = take()) & 0x7fULL) << shift;
    return is_signed && (byte & 0x40) != 0 ? value | UINT64_MAX << shift : value;
  }
  uint64_t encoded(uint8_t encoding) {
    const uint8_t format = encoding & 0x0f;
    return format == DW_EH_PE_udata4 || format == DW_EH_PE_sdata4 ? take<uint32_t>() : take<uint64_t>();
  }
  Cursor block() {
    const int64_t size = leb128();
    at += size;
    return {at - size};
  }
};

// A common information entry (CIE).
struct Common {
  int64_t code_factor, data_factor;
  uint64_t return_register;
  uint8_t encoding;
  bool has_data;
  Cursor instructions;
  uint64_t end;
};

bool read_common(Cursor cursor, Common& common) {
  const auto size = cursor.take<uint32_t>();
  common.end = cursor.at + size;
  cursor.take<uint32_t>();
  const uint8_t version = cursor.take();
  Cursor letters = cursor;
  while (cursor.take() != 0) {
  }
  common.code_factor = cursor.leb128();
  common.data_factor = cursor.leb128(true);
  common.return_register = version == 1 ? cursor.take() : cursor.leb128();
  common.has_data = memory::get<char>(letters.at) == 'z';
  Cursor data = common.has_data ? cursor.block() : cursor;
  common.instructions = cursor;
  for (char letter = 0; (letter = letters.take<char>()) != '\0';) {
    if (letter == 'R') common.encoding = data.take();
    if (letter == 'L') data.take();
    if (letter == 'P') data.encoded(data.take());
    if (!contains("zRLPBG", View(&letter, 1))) return false;  // such as S, a signal's frame
  }
  return size != 0;
}

constexpr int64_t kUndefined = 1, kElsewhere = 2, kAtFramePointer = 3;  // no multiples of a word

struct Row {
  uint64_t cfa_register;
  int64_t cfa_offset;
  bool is_cfa_stored;
  int64_t return_address_at, frame_pointer_at;
};

class Machine {
 public:
  Machine(const Common& common, int64_t offset) : common_(common), left_(offset) {}

  bool run(Cursor cursor, uint64_t end) {
    while (cursor.at < end && left_ >= 0) {
      if (!step(cursor)) return false;
    }
    initial_ = row_;
    return true;
  }
  const Row& row() const { return row_; }

 private:
  void save(uint64_t number, int64_t at) {
    if (number == common_.return_register) row_.return_address_at = at;
    if (number == kFramePointer) row_.frame_pointer_at = at;
  }
  void restore(uint64_t number) {
    save(number, number == kFramePointer ? initial_.frame_pointer_at : initial_.return_address_at);
  }
  void define_cfa(uint64_t number, int64_t offset, bool is_stored = false) {
    row_.cfa_register = number;
    row_.cfa_offset = offset;
    row_.is_cfa_stored = is_stored;
  }

  void define_cfa_by(Cursor& cursor) {
    Cursor expression = cursor.block();
    const uint8_t first = expression.take();
    const int64_t offset = expression.leb128(true);
    const bool is_load = expression.take() == DW_OP_deref && expression.at == cursor.at;
    define_cfa(is_load ? first - DW_OP_breg0 : 0, offset, true);
  }

  // An instruction whose first operand is a register.
  bool step_for(uint8_t opcode, uint64_t number, Cursor& cursor) {
    switch (opcode) {
      case DW_CFA_offset_extended: save(number, cursor.leb128() * common_.data_factor); break;
      case DW_CFA_offset_extended_sf: save(number, cursor.leb128(true) * common_.data_factor); break;
      case DW_CFA_restore_extended: restore(number); break;
      case DW_CFA_undefined: save(number, kUndefined); break;
      case DW_CFA_same_value: save(number, 0); break;
      case DW_CFA_register:
        cursor.leb128();
        save(number, kElsewhere);
        break;
      case DW_CFA_def_cfa: define_cfa(number, cursor.leb128()); break;
      case DW_CFA_def_cfa_sf: define_cfa(number, cursor.leb128(true) * common_.data_factor); break;
      case DW_CFA_def_cfa_register: define_cfa(number, row_.cfa_offset); break;
      case DW_CFA_expression: {
        Cursor expression = cursor.block();
        const bool is_plain = expression.take() == DW_OP_breg0 + kFramePointer && expression.take() == 0;
        save(number, is_plain && expression.at == cursor.at ? kAtFramePointer : kElsewhere);
        break;
      }
      default: return false;
    }
    return true;
  }

  bool step(Cursor& cursor) {
    const uint8_t byte = cursor.take();
    const uint8_t low = byte & 0x3f;
    switch (byte != low ? byte - low : byte) {
      case DW_CFA_nop:
      case DW_CFA_AARCH64_negate_ra_state: break;
      case DW_CFA_GNU_args_size: cursor.leb128(); break;
      case DW_CFA_advance_loc: left_ -= low * common_.code_factor; break;
      case DW_CFA_advance_loc1: left_ -= cursor.take() * common_.code_factor; break;
      case DW_CFA_advance_loc2: left_ -= cursor.take<uint16_t>() * common_.code_factor; break;
      case DW_CFA_advance_loc4: left_ -= cursor.take<uint32_t>() * common_.code_factor; break;
      case DW_CFA_offset: return step_for(DW_CFA_offset_extended, low, cursor);
      case DW_CFA_restore: restore(low); break;
      case DW_CFA_def_cfa_offset: row_.cfa_offset = cursor.leb128(); break;
      case DW_CFA_def_cfa_offset_sf: row_.cfa_offset = cursor.leb128(true) * common_.data_factor; break;
      case DW_CFA_def_cfa_expression: define_cfa_by(cursor); break;
      case DW_CFA_remember_state:
        if (depth_ == std::size(remembered_)) return false;
        remembered_[depth_++] = row_;
        break;
      case DW_CFA_restore_state:
        if (depth_ == 0) return false;
        row_ = remembered_[--depth_];
        break;
      default: return step_for(byte, cursor.leb128(), cursor);
    }
    return true;
  }

  const Common& common_;
  int64_t left_;  // bytes of code up to the instruction
  Row row_{}, initial_{};
  Row remembered_[4]{};  // compilers nest no deeper than one
  size_t depth_ = 0;
};

FrameRule to_rule(Row row) {
  constexpr int64_t kWord = sizeof(uint64_t);
  FrameRule rule{};
  if (row.return_address_at == kUndefined) {
    rule.base = FrameRule::kOutermost;
    return rule;
  }
  if (row.is_cfa_stored) {
    if (row.cfa_register != kFramePointer || row.frame_pointer_at != kAtFramePointer) return rule;
    row.frame_pointer_at = 0;
  }
  rule.cfa_offset = row.cfa_offset / kWord;
  rule.return_address_at = row.return_address_at / kWord;
  rule.frame_pointer_at = row.frame_pointer_at / kWord;
  const bool fits = rule.cfa_offset * kWord == row.cfa_offset &&
                    rule.return_address_at * kWord == row.return_address_at &&
                    rule.frame_pointer_at * kWord == row.frame_pointer_at;
  if (!fits || row.return_address_at == 0) return rule;
  if (row.cfa_register == kStackPointer) rule.base = FrameRule::kStackPointer;
  if (row.cfa_register == kFramePointer) {
    rule.base = row.is_cfa_stored ? FrameRule::kBelowFramePointer : FrameRule::kFramePointer;
  }
  return rule;
}

// The frame description entry (FDE) of the last function that starts at or before `instruction`, or 0.
uint64_t find_description(uint64_t index, uint64_t instruction, uint64_t& function) {
  struct Item {
    int32_t function, description;
  };
  Cursor cursor = {index + 1};
  const uint8_t pointer_encoding = cursor.take();
  if (cursor.take() != DW_EH_PE_udata4 || cursor.take() != (DW_EH_PE_datarel | DW_EH_PE_sdata4)) return 0;
  cursor.encoded(pointer_encoding);
  const auto count = cursor.take<uint32_t>();
  const auto* const items = reinterpret_cast<const Item*>(cursor.at);
  const Item* const after = std::partition_point(
      items, items + count, [=](const Item& item) { return index + item.function <= instruction; });
  if (after == items) return 0;
  function = index + after[-1].function;
  return index + after[-1].description;
}

}  // namespace

FrameRule read_frame_rule(const uint8_t* index, uint64_t instruction) {
  uint64_t function = 0;
  Cursor cursor = {find_description(address_of(index), instruction, function)};
  const auto size = cursor.take<uint32_t>();
  const uint64_t body = cursor.at;
  Common common{};
  if (size == 0 || size == UINT32_MAX || !read_common({body - cursor.take<uint32_t>()}, common)) return {};
  cursor.encoded(common.encoding);
  if (instruction - function >= cursor.encoded(common.encoding)) return {};
  if (common.has_data) cursor.block();
  Machine machine(common, static_cast<int64_t>(instruction - function));
  return machine.run(common.instructions, common.end) && machine.run(cursor, body + size) ? to_rule(machine.row())
                                                                                          : FrameRule{};
}

}  // namespace segvcatch::hunt
