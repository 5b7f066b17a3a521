#include "cpython/operands.h"

#include "cpython/arrays.h"
#include "cpython/locals.h"

namespace segvcatch::cpython {
namespace {

using memory::get;

constexpr int32_t kMaxInputs = 256;
constexpr int64_t kItemsSearched = 64;
constexpr size_t kArraysOfOneOperand = 8;

bool is_call(const Instruction& instruction) {
  const OpcodeRole role = instruction.role();
  return role == kCalls || role == kCallsWithKeywords || role == kCallsUnpacked || role == kPreparesCall;
}

// How many slots it takes off the stack; 0 for an instruction that runs no code of its operands.
int32_t count_inputs(const Instruction& instruction) {
  switch (instruction.role()) {
    case kLoadsAttribute: return 1;
    case kSubscript: return 2;
    case kOperator:
    case kAssigns: return instruction.opcode->detail;
    case kPreparesCall: return instruction.opcode->detail + instruction.argument;
    default: return is_call(instruction) ? 1 - instruction.effect() : 0;
  }
}

bool is_callable(Object object) { return type_of(object) != 0 && get(type_of(object) + layout.type.call) != 0; }

Object bound_object(Object callable) {
  if (has_type_named(callable, "method")) return get(callable + layout.value.method_self);
  return base_named(type_of(callable), "builtin_function_or_method") != 0 ? get(callable + layout.value.builtin_self)
                                                                          : 0;
}

// A plain native function may be bound to its module or class, or to its binding library's record of it.
bool is_instance(Object receiver) {
  TextBuffer<256> type;
  return add_type_name(type_of(receiver), type) && base_named(type_of(receiver), "module") == 0 &&
         !has_type_flag(receiver, layout.type.is_type) && type.view() != "PyCapsule" &&
         !starts_with(type.view(), "pybind11");
}

// The instruction's inputs, numbered from the lowest.
class Operation {
 public:
  Operation(const Frame& frame, const Bytecode& bytecode, const Instruction& instruction, NameTest is_secret)
      : is_secret_(is_secret),
        instruction_(instruction),
        count_(count_inputs(instruction)),
        bottom_(bytecode.depth_at(instruction.start) - count_),
        address_(stack_base(frame) + bottom_ * sizeof(Object)),
        saved_end_(saved_stack_end(frame)),
        expressions_(frame, bytecode, instruction, bottom_, is_secret) {}

  // An instruction that has done its work releases its inputs and puts its result in the lowest slot. The frame stays
  // at it through that, and then while it waits for the GIL, collects garbage or handles a signal.
  bool is_under_way(bool is_busy) const {
    if (saved_end_ != 0 && saved_end_ < address_ + count_ * sizeof(Object)) return false;
    for (int32_t i = 0; i < count_; ++i) {
      if (input(i) != 0 && is_freed(input(i)) && !may_be_replaced(i)) return false;
    }
    if (!is_call(instruction_)) {
      if (expression(0).object != 0 && !is_as_loaded(0)) return false;
    } else {
      // Where there is only one slot, what is not callable may be a method's object.
      const bool holds_result = instruction_.opcode->detail == 2 && input(0) != 0 && !is_callable(input(0));
      if (holds_result || has_type_named(callable(), "function")) return false;
    }
    return is_busy || is_confirmed();
  }

  void list(Operands& operands) const {
    operands.mentions_secret = expressions_.mentions_secret();
    const OpcodeRole role = instruction_.role();
    int32_t first = role == kAssigns || may_hold_result() ? 1 : 0;
    if (is_call(instruction_)) {
      add_receiver(operands);
      first = instruction_.opcode->detail;
    }
    if (role == kCallsUnpacked) return add_unpacked(first, operands);
    for (int32_t i = first; i < (role == kCallsWithKeywords ? count_ - 1 : count_); ++i)
      add_with_arrays(input(i), name(i), operands);
    if (role == kAssigns) add_with_arrays(input(0), name(0), operands);
  }

  void describe(Object keywords, Call& call) const {
    const OpcodeRole role = instruction_.role();
    const int32_t first = instruction_.opcode->detail;
    if (!is_call(instruction_) || is_slot_lent() || may_be_replaced(first)) return;
    call.callable = callable();
    if (role == kCallsUnpacked) {
      call.more_arguments = input(first);
      call.more_keywords = first + 1 < count_ ? input(first + 1) : 0;
      return;
    }
    const int32_t end = role == kCallsWithKeywords ? count_ - 1 : count_;
    call.keywords = role == kCallsWithKeywords ? input(end) : keywords;
    for (int32_t i = has_self_slot() ? 1 : first; i < end; ++i) call.arguments.add(input(i));
  }

 private:
  Object input(int32_t index) const { return get(address_ + index * sizeof(Object)) & ~layout.reference_tag_bits; }
  const Expression& expression(int32_t index) const { return expressions_.in_slot(bottom_ + index); }
  bool is_as_loaded(int32_t index) const { return input(index) != 0 && input(index) == expression(index).object; }

  // A variable that has been given another value since no longer names the operand.
  View name(int32_t index) const {
    return expression(index).object == 0 || is_as_loaded(index) ? expression(index).name() : View();
  }

  // Of two slots, either one is empty, or they hold a method and its object.
  Object callable() const { return input(0) != 0 ? input(0) : input(1); }
  bool has_self_slot() const { return instruction_.opcode->detail == 2 && input(0) != 0 && input(1) != 0; }
  const Expression& callee() const {
    return instruction_.opcode->detail == 2 && expression(0).size == 0 && !expression(0).is_method ? expression(1)
                                                                                                   : expression(0);
  }
  // Up to 3.10, a bound method puts its object in its own slot during the call.
  bool is_slot_lent() const {
    return callable() == callee().owner || callable() == bound_object(callee().object) ||
           (input(0) == 0 && !is_callable(callable()));
  }
  bool is_plain_method_call() const {
    return has_self_slot() && callee().is_method && has_type_flag(input(0), layout.type.is_method_descriptor);
  }

  // Up to 3.13, f(*values) makes a tuple of what is none, and releases the original without clearing its slot.
  bool may_be_replaced(int32_t index) const {
    return instruction_.role() == kCallsUnpacked && index == instruction_.opcode->detail &&
           layout.frame.stack_top_pointer == 0 && !expression(index).is_tuple && !is_as_loaded(index);
  }

  // While such an instruction releases a temporary, its result lies in that slot and looks like one.
  bool may_hold_result() const {
    return instruction_.opcode->stores_result_first && !is_as_loaded(0) &&
           (reference_count(input(0)) == 1 || has_type_named(input(0), "bool"));
  }

  // Whether the slots show by themselves that the result is not in yet.
  bool is_confirmed() const {
    if (is_call(instruction_)) {
      const bool is_bound_as_loaded = callee().owner != 0 && bound_object(input(0)) == callee().owner;
      return input(0) == 0 || is_as_loaded(0) || is_plain_method_call() || is_bound_as_loaded;
    }
    for (int32_t i = 0; i < count_; ++i) {
      if (!is_as_loaded(i)) return false;
    }
    return true;
  }

  void add_receiver(Operands& operands) const {
    Object receiver = has_self_slot() ? input(1) : bound_object(callable());
    if (receiver == 0 && (is_slot_lent() || is_array(callable()))) receiver = callable();
    const bool is_owner = callee().owner != 0 ? receiver == callee().owner : is_plain_method_call();
    if (is_instance(receiver)) add_with_arrays(receiver, is_owner ? callee().owner_name() : View(), operands);
  }

  void add_unpacked(int32_t index, Operands& operands) const {
    const auto add_each = [&](Object value, View spelling) { add_with_arrays(value, spelling, operands); };
    if (!may_be_replaced(index)) for_each_item(input(index), name(index), operands, add_each);
    if (index + 1 < count_) for_each_item(input(index + 1), name(index + 1), operands, add_each);
  }

  // Visits the first items of a list, tuple or dict, with their names. A key that is not from the source is data, and
  // names nothing.
  template <typename Visit>
  void for_each_item(Object container, View spelling, Operands& operands, Visit visit) const {
    DictItems items = DictItems::of_dict(container);
    for (int64_t i = 0; i < kItemsSearched; ++i) {
      TextBuffer<sizeof(Operand)> item_name;
      TextBuffer<Expression::kMaxBytes> word;
      Object key = 0;
      Object value = item_of(container, i);
      if (value == 0 && !items.next(key, value)) return;
      operands.mentions_secret |= add_str(key, word) && is_secret_(word.view());
      if (key == 0) item_name.add(spelling).add('[').number(i).add(']');
      if (word.size() != 0 && is_interned(key)) item_name.add(spelling).add("['").add(word.view()).add("']");
      visit(value, spelling.empty() ? View() : item_name.view());
    }
  }

  void add_with_arrays(Object value, View spelling, Operands& operands) const {
    add(value, spelling, operands);
    const size_t most = operands.count + kArraysOfOneOperand;
    for_each_item(value, spelling, operands, [&](Object item, View item_name) {
      if (operands.count < most && is_array(item)) add(item, item_name, operands);
    });
  }

  void add(Object value, View spelling, Operands& operands) const {
    if (value == 0 || operands.count == Operands::kMaxCount) return;
    Operand& operand = operands.items[operands.count++];
    operand.value = value;
    operand.name.add(spelling.empty() && is_array(value) ? expressions_.name_of(value) : spelling);
  }

  const NameTest is_secret_;
  const Instruction instruction_;
  const int32_t count_;
  const int32_t bottom_;
  const uint64_t address_;
  const uint64_t saved_end_;
  const Expressions expressions_;
};

// Returns false unless the frame is at an instruction whose inputs can be read.
bool find_operation(const Bytecode& bytecode, Instruction& current) {
  if (!bytecode.find_current(current)) return false;
  const int32_t count = count_inputs(current);
  return count > 0 && count <= std::min(kMaxInputs, bytecode.depth_at(current.start));
}

// In 3.11 and 3.12 an instruction before the call names them.
Object named_keywords(const Frame& frame, const Bytecode& bytecode, const Instruction& call) {
  for (int32_t at = call.start - 1; at >= 0; --at) {
    if (bytecode.depth_at(at) == Bytecode::kNone) continue;
    const Instruction earlier = bytecode.at(at);
    if (earlier.role() == kNamesKeywords) return item_of(get(frame.code + layout.code.constants), earlier.argument);
    if (earlier.role() != kPreparesCall) break;
  }
  return 0;
}

}  // namespace

void read_operands(const Frame& frame, bool is_busy, NameTest is_secret, Operands& operands) {
  const Bytecode bytecode(frame);
  Instruction current = {};
  if (!find_operation(bytecode, current)) return;
  const Operation operation(frame, bytecode, current, is_secret);
  if (operation.is_under_way(is_busy)) operation.list(operands);
}

void read_call(const Frame& frame, Call& call) {
  const Bytecode bytecode(frame);
  Instruction current = {};
  if (!find_operation(bytecode, current)) return;
  const Operation operation(frame, bytecode, current, [](View /*name*/) { return false; });
  if (operation.is_under_way(true)) operation.describe(named_keywords(frame, bytecode, current), call);
}

}  // namespace segvcatch::cpython
