// Which expression of the source filled each slot of the value stack, from the instructions that lead up to one.
#pragma once

#include "cpython/bytecode.h"

namespace segvcatch::cpython {

using NameTest = bool (*)(View name);

// A variable, or a chain of attributes and plain subscripts that starts at one. Anything else has no spelling.
struct Expression {
  static constexpr size_t kMaxBytes = 80;

  char text[kMaxBytes];
  uint8_t size;
  uint8_t owner_size;  // of the part before its last attribute
  bool is_constant;
  bool is_method;    // loaded in order to be called, so `self` may lie beside it
  bool is_tuple;     // one that the code has just built
  int32_t position;  // of the instruction that filled the slot
  // What it and its owner stand for now, where looking that up takes no code. Otherwise 0.
  Object object;
  Object owner;

  View spelling() const { return {text, size}; }
  View name() const { return is_constant ? View() : spelling(); }
  View owner_name() const { return first(name(), owner_size); }
};

class Expressions {
 public:
  // For the slots from `bottom` up, as they are before `current`.
  Expressions(const Frame& frame, const Bytecode& bytecode, const Instruction& current, int32_t bottom,
              NameTest is_secret);

  const Expression& in_slot(int32_t slot) const;
  // The spelling of any part of these expressions that stands for `object`, as `a` does in `[a, b]`.
  View name_of(Object object) const;
  // Whether a variable, attribute, keyword or string among them passes the test.
  bool mentions_secret() const { return mentions_secret_; }

 private:
  static constexpr int32_t kMaxSlots = 48;

  void run(const Instruction& instruction, int32_t depth);
  void set(int32_t first_slot, int32_t end_slot, Expression expression);
  void forget_after(int32_t position);
  void note(Object name_or_names);
  Expression variable(Object name, Object value);
  Expression local(int64_t slot);
  Expression global(Object name, bool may_be_local);
  Expression constant(Object value);
  Expression attribute(const Expression& owner, Object name, bool is_method);

  const Frame& frame_;
  NameTest is_secret_;
  int32_t base_ = 0;
  int32_t position_ = 0;
  bool mentions_secret_ = false;
  Expression slots_[kMaxSlots] = {};
  List<Expression, kMaxSlots> seen_;
};

}  // namespace segvcatch::cpython
