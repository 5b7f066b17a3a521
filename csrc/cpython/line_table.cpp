#include "cpython/line_table.h"

#include "safe/memory.h"

namespace segvcatch::cpython {
namespace {

constexpr uint64_t kMaxTableBytes = 4 << 20;  // a module of several hundred thousand lines

class Bytes {
 public:
  explicit Bytes(Span table) : at_(table.address), left_(std::min(table.size, kMaxTableBytes)) {}

  bool next(uint8_t& byte) {
    if (left_ == 0) return false;
    --left_;
    failed_ = !memory::read(at_++, byte);
    if (failed_) left_ = 0;
    return !failed_;
  }
  bool failed() const { return failed_; }

  // Six bits a byte, lowest first, with the sign in the lowest bit of all.
  int64_t signed_varint() {
    uint64_t value = 0;
    uint8_t byte = 0x40;
    for (int shift = 0; shift < 36 && (byte & 0x40) != 0 && next(byte); shift += 6) value |= (byte & 0x3fULL) << shift;
    return (value % 2 != 0 ? -1 : 1) * static_cast<int64_t>(value / 2);
  }

 private:
  uint64_t at_;
  uint64_t left_;
  bool failed_ = false;
};

// 3.9: pairs that give how far the next line starts, and how the line changes there.
int64_t search_lnotab(Bytes bytes, int64_t line, int64_t offset) {
  for (uint8_t step = 0, change = 0; bytes.next(step) && bytes.next(change); line += static_cast<int8_t>(change)) {
    offset -= step;
    if (offset < 0) break;
  }
  return bytes.failed() ? 0 : line;
}

// 3.10: pairs that give the length of a range, and how its line differs from the last.
int64_t search_linetable(Bytes bytes, int64_t line, int64_t offset) {
  constexpr uint8_t kNoLine = 0x80;
  for (uint8_t length = 0, change = 0; bytes.next(length) && bytes.next(change);) {
    if (change != kNoLine) line += static_cast<int8_t>(change);
    offset -= length;
    if (offset < 0) return change != kNoLine ? line : 0;
  }
  return 0;
}

// 3.11 and later: entries of varying length. Only an entry's first byte has its top bit set.
int64_t search_locations(Bytes bytes, int64_t line, int64_t offset) {
  enum : uint8_t { kOneLine = 10, kNoColumns = 13, kLong = 14, kNoLine = 15 };
  for (uint8_t byte = 0; bytes.next(byte);) {
    if ((byte & 0x80) == 0) continue;
    const int kind = byte >> 3 & 15;
    if (kind == kNoColumns || kind == kLong) line += bytes.signed_varint();
    if (kind >= kOneLine && kind < kNoColumns) line += kind - kOneLine;
    offset -= int64_t{2} * ((byte & 7) + 1);
    if (offset < 0) return kind != kNoLine ? line : 0;
  }
  return 0;
}

}  // namespace

int64_t line_at(LineTableFormat format, Span table, int first_line, int64_t offset) {
  if (offset < 0) return first_line;  // the frame has not started
  const auto search = format == kLnotab ? search_lnotab : (format == kLinetable ? search_linetable : search_locations);
  return search(Bytes(table), first_line, offset);
}

}  // namespace segvcatch::cpython
