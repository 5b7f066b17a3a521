#include "cpython/expressions.h"

#include "cpython/locals.h"

namespace segvcatch::cpython {
namespace {

using memory::get;
using Spelling = TextBuffer<Expression::kMaxBytes + 1>;

constexpr int32_t kMaxUnitsBack = 1024;  // a call of a few dozen lines
constexpr int64_t kMaxKeywords = 64;
constexpr Expression kUnknown = {};

Expression spelled(const Spelling& spelling) {
  Expression expression = {};
  if (spelling.full()) return expression;
  expression.size = static_cast<uint8_t>(spelling.view().copy(expression.text, spelling.size()));
  return expression;
}

Expression subscript(const Expression& container, const Expression& key) {
  if (container.name().empty() || key.spelling().empty()) return kUnknown;
  Spelling spelling(container.name());
  spelling.add('[').add(key.spelling()).add(']');
  return spelled(spelling);
}

Expression small_int(int64_t value) {
  Spelling spelling;
  spelling.number(value);
  Expression expression = spelled(spelling);
  expression.is_constant = true;
  return expression;
}

bool is_word(View text) {
  const auto is_letter = [](char c) {
    return c == '_' || (c >= '0' && c <= '9') || ((c | ' ') >= 'a' && (c | ' ') <= 'z');
  };
  return std::all_of(text.begin(), text.end(), is_letter);
}

int32_t detail_or_argument(const Instruction& instruction) {
  return instruction.opcode->detail != 0 ? instruction.opcode->detail : instruction.argument;
}

// Where the code starts that fills the slots from `bottom` up. An augmented assignment copies them from lower ones.
int32_t find_start(const Bytecode& bytecode, int32_t end, int32_t bottom) {
  int32_t start = end;
  for (int32_t at = end - 1; at >= end - kMaxUnitsBack; --at) {
    const int32_t depth = bytecode.depth_at(at);
    if (depth == Bytecode::kNone) continue;
    start = at;
    if (depth > bottom) continue;
    const Instruction first = bytecode.at(at);
    if (first.role() != kCopies && first.role() != kCopiesTwo) break;
    bottom = depth - detail_or_argument(first);
  }
  return start;
}

}  // namespace

Expressions::Expressions(const Frame& frame, const Bytecode& bytecode, const Instruction& current, int32_t bottom,
                         NameTest is_secret)
    : frame_(frame), is_secret_(is_secret) {
  seen_.clear();
  const int32_t start = find_start(bytecode, current.start, bottom);
  base_ = std::min(bottom, bytecode.depth_at(start));
  bool falls_through = true;
  for (position_ = start; position_ <= current.start; ++position_) {
    const int32_t depth = bytecode.depth_at(position_);
    if (depth == Bytecode::kNone) continue;
    // Where paths join, as after `a if c else b`, only what was there before they parted is sure.
    const int32_t jump = bytecode.first_jump_to(position_);
    const bool follows_jump = jump != Bytecode::kNone && jump < position_;
    if (follows_jump || !falls_through) forget_after(follows_jump ? jump : Bytecode::kNone);
    if (position_ == current.start) break;
    const Instruction instruction = bytecode.at(position_);
    run(instruction, depth);
    falls_through = !instruction.opcode->ends_path;
  }
  // An assignment to an attribute names it in the instruction itself.
  if (current.role() == kAssigns && current.opcode->detail == 2) {
    note(item_of(get(frame.code + layout.code.names), current.argument));
  }
}

const Expression& Expressions::in_slot(int32_t slot) const {
  return slot >= base_ && slot - base_ < kMaxSlots ? slots_[slot - base_] : kUnknown;
}

View Expressions::name_of(Object object) const {
  const auto* found = std::find_if(seen_.begin(), seen_.end(), [=](auto& seen) { return seen.object == object; });
  return found != seen_.end() ? found->name() : View();
}

void Expressions::set(int32_t first_slot, int32_t end_slot, Expression expression) {
  expression.position = position_;
  for (int32_t slot = std::max(first_slot, base_); slot < std::min(end_slot, base_ + kMaxSlots); ++slot) {
    slots_[slot - base_] = expression;
  }
  if (expression.object != 0 && !expression.name().empty()) seen_.add(expression);
}

void Expressions::forget_after(int32_t position) {
  for (Expression& expression : slots_) {
    if (expression.position > position) expression = kUnknown;
  }
}

void Expressions::note(Object name_or_names) {
  const bool are_names = has_type_flag(name_or_names, layout.type.is_tuple);
  for (int64_t i = 0; i < (are_names ? std::min(size_of(name_or_names), kMaxKeywords) : 1); ++i) {
    Spelling name;
    mentions_secret_ |= add_str(are_names ? item_of(name_or_names, i) : name_or_names, name) && is_secret_(name.view());
  }
}

Expression Expressions::variable(Object name, Object value) {
  note(name);
  Spelling spelling;
  add_str(name, spelling);
  // The compiler's own variables have names such as ".0".
  Expression expression = starts_with(spelling.view(), ".") ? kUnknown : spelled(spelling);
  expression.object = value;
  return expression;
}

Expression Expressions::local(int64_t slot) {
  const Local found = local_in_slot(frame_, slot);
  return variable(found.name, found.value);
}

Expression Expressions::global(Object name, bool may_be_local) {
  Expression expression = variable(name, 0);
  for (const size_t scope : {layout.frame.locals, layout.frame.globals, layout.frame.builtins}) {
    if (expression.object != 0 || (scope == layout.frame.locals && !may_be_local)) continue;
    expression.object = DictItems::of_dict(get(frame_.address + scope)).find(expression.name());
  }
  return expression;
}

// Only as much is spelled as a subscript needs: a number, or a key that is one word.
Expression Expressions::constant(Object value) {
  note(value);
  Expression expression = kUnknown;
  Spelling key;
  if (int64_t number = 0; has_type_named(value, "int") && read_int(value, number)) {
    expression = small_int(number);
  } else if (add_str(value, key) && is_word(key.view())) {
    Spelling quoted("'");
    quoted.add(key.view()).add('\'');
    expression = spelled(quoted);
  }
  expression.is_constant = true;
  expression.object = value;
  return expression;
}

Expression Expressions::attribute(const Expression& owner, Object name, bool is_method) {
  const Expression last = variable(name, 0);
  Spelling spelling(owner.name());
  spelling.add('.').add(last.name());
  Expression expression = owner.name().empty() || last.name().empty() ? kUnknown : spelled(spelling);
  expression.owner_size = owner.size;
  expression.is_method = is_method;
  expression.owner = owner.object;
  expression.object = attribute_of(owner.object, last.name());
  return expression;
}

void Expressions::run(const Instruction& instruction, int32_t depth) {
  const int32_t argument = instruction.argument;
  const uint8_t detail = instruction.opcode->detail;
  const int32_t end = depth + instruction.effect();
  const auto name = [&] { return item_of(get(frame_.code + layout.code.names), argument >> detail); };
  const auto constant_object = [&] { return item_of(get(frame_.code + layout.code.constants), argument); };
  const Expression top = in_slot(depth - 1);
  switch (instruction.role()) {
    case kWritesNoSlot:
    case kPreparesCall:
    case kAssigns: return;
    case kNamesKeywords: return note(constant_object());
    case kLoadsConstant: return set(depth, end, constant(constant_object()));
    case kLoadsSmallInt: return set(depth, end, small_int(argument));
    case kLoadsLocal: return set(depth, end, local(argument + (detail != 0 ? first_cell_slot(frame_) : 0)));
    case kLoadsTwoLocals: set(depth, end - 1, local(argument / 16)); [[fallthrough]];
    case kStoresAndLoadsLocal: return set(end - 1, end, local(argument % 16));
    case kLoadsName: return set(depth, end, global(name(), true));
    case kLoadsGlobal: return set(depth, end, global(name(), false));
    case kLoadsAttribute: return set(depth - 1, end, attribute(top, name(), end > depth));
    case kSubscript:
      return set(end - 1, end, detail == 0 || argument == detail ? subscript(in_slot(depth - 2), top) : kUnknown);
    case kCopies: return set(depth, end, in_slot(depth - detail_or_argument(instruction)));
    case kCopiesTwo: set(depth, end - 1, in_slot(depth - 2)); return set(end - 1, end, top);
    case kSwaps:
      set(depth - 1, depth, in_slot(depth - argument));
      return set(depth - argument, depth - argument + 1, top);
    case kRotates:
      for (int32_t slot = depth - 1; slot > depth - detail; --slot) set(slot, slot + 1, in_slot(slot - 1));
      return set(depth - detail, depth - detail + 1, top);
    case kMakesTuple: {
      Expression tuple = kUnknown;
      tuple.is_tuple = true;
      return set(end - 1, end, tuple);
    }
    case kOperator: return set(depth - detail, end, kUnknown);
    case kWritesResult:
    case kCalls:
    case kCallsWithKeywords:
    case kCallsUnpacked: return set(std::min(depth, end - 1), end, kUnknown);
    default: return set(base_, base_ + kMaxSlots, kUnknown);
  }
}

}  // namespace segvcatch::cpython
