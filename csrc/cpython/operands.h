// What the call or operator that a frame is running was given. Those objects lie on the frame's value stack, beside
// slots that are left over from earlier instructions.
#pragma once

#include "cpython/expressions.h"

namespace segvcatch::cpython {

struct Operand {
  TextBuffer<Expression::kMaxBytes + 8> name;  // empty for a temporary
  Object value = 0;
};

struct Operands {
  static constexpr size_t kMaxCount = 24;

  Operand items[kMaxCount];
  size_t count = 0;
  bool mentions_secret = false;  // then any of them may be one, or be made of one

  const Operand* begin() const { return items; }
  const Operand* end() const { return items + count; }
};

// Only for a frame that has called native code: a call of a Python function takes its arguments off the stack. A
// method's object comes first, and the arrays in a list, tuple or dict come after it. It gives none unless the
// operation is still under way. `is_busy` says that the thread is known not to be resting between two instructions, as
// it does to wait for the GIL.
void read_operands(const Frame& frame, bool is_busy, NameTest is_secret, Operands& operands);

// The same operation as it would be made again, if it is a call.
struct Call {
  Object callable;                       // 0 if it is unknown
  List<Object, 256> arguments;           // a method's object comes first
  Object keywords;                       // the names of the last arguments, or 0
  Object more_arguments, more_keywords;  // of f(*args, **kwargs)
};

void read_call(const Frame& frame, Call& call);

}  // namespace segvcatch::cpython
