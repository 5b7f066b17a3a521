// The opcodes of each version, by what they do. It is a part of probe.c. An opcode that is missing here costs only the
// names of operands, unless it jumps or ends a path.
#pragma once

#include "cpython/internals.h"
#include "cpython/opcodes.h"

#define EACH(action, ...)                                       \
  do {                                                          \
    const int numbers[] = {__VA_ARGS__};                        \
    for (size_t i = 0; i < sizeof numbers / sizeof(int); ++i) { \
      struct Opcode* it = &opcodes[numbers[i]];                 \
      action;                                                   \
    }                                                           \
  } while (0)
#define ROLE(name, number, ...) EACH((it->role = (name), it->detail = (number)), __VA_ARGS__)
#define JUMPS(kind, ...) EACH(it->jump = (kind), __VA_ARGS__)
#define STORES(kind, ...) EACH(it->store = (kind), __VA_ARGS__)
#define ENDS_PATH(...) EACH(it->ends_path = true, __VA_ARGS__)

static void describe_jumps(struct Opcode* opcodes) {
  ENDS_PATH(RETURN_VALUE, RAISE_VARARGS, RERAISE, JUMP_FORWARD);
#if SINCE(11)
  JUMPS(kJumpsForward, JUMP_FORWARD, FOR_ITER, SEND);
  JUMPS(kJumpsBackward, JUMP_BACKWARD, JUMP_BACKWARD_NO_INTERRUPT);
  ENDS_PATH(JUMP_BACKWARD, JUMP_BACKWARD_NO_INTERRUPT);
#else
  JUMPS(SINCE(10) ? kJumpsForward : kJumpsForwardInBytes, JUMP_FORWARD, FOR_ITER, SETUP_FINALLY, SETUP_WITH,
        SETUP_ASYNC_WITH);
  JUMPS(SINCE(10) ? kJumpsToUnit : kJumpsToByte, JUMP_ABSOLUTE, POP_JUMP_IF_FALSE, POP_JUMP_IF_TRUE,
        JUMP_IF_FALSE_OR_POP, JUMP_IF_TRUE_OR_POP, JUMP_IF_NOT_EXC_MATCH);
  ENDS_PATH(JUMP_ABSOLUTE);
#endif
#if SINCE(12)
  JUMPS(kJumpsForward, POP_JUMP_IF_FALSE, POP_JUMP_IF_TRUE, POP_JUMP_IF_NONE, POP_JUMP_IF_NOT_NONE);
#elif SINCE(11)
  JUMPS(kJumpsForward, POP_JUMP_FORWARD_IF_FALSE, POP_JUMP_FORWARD_IF_TRUE, POP_JUMP_FORWARD_IF_NONE,
        POP_JUMP_FORWARD_IF_NOT_NONE, JUMP_IF_FALSE_OR_POP, JUMP_IF_TRUE_OR_POP);
  JUMPS(kJumpsBackward, POP_JUMP_BACKWARD_IF_FALSE, POP_JUMP_BACKWARD_IF_TRUE, POP_JUMP_BACKWARD_IF_NONE,
        POP_JUMP_BACKWARD_IF_NOT_NONE);
#endif
#if SINCE(12) && !SINCE(14)
  ENDS_PATH(RETURN_CONST);
#endif
#if SINCE(13)
  ENDS_PATH(ENTER_EXECUTOR);  // the JIT puts it in place of another, as a rule a loop's jump back
#endif
  for (int i = 0; i < kOpcodeCount; ++i) {
    if (opcodes[i].jump != kNoJump) opcodes[i].role = kWritesNoSlot;
  }
}

static void describe_loads(struct Opcode* opcodes) {
  ROLE(kLoadsConstant, 0, LOAD_CONST);
  ROLE(kLoadsLocal, 0, LOAD_FAST);
  ROLE(kLoadsLocal, !SINCE(11), LOAD_DEREF);
  ROLE(kLoadsName, 0, LOAD_NAME);
  ROLE(kLoadsGlobal, SINCE(11), LOAD_GLOBAL);
  ROLE(kLoadsAttribute, SINCE(12), LOAD_ATTR);
#if SINCE(12)
  ROLE(kLoadsLocal, 0, LOAD_FAST_CHECK);
#else
  ROLE(kLoadsAttribute, 0, LOAD_METHOD);
#endif
#if SINCE(13)
  ROLE(kLoadsTwoLocals, 0, LOAD_FAST_LOAD_FAST);
  ROLE(kStoresAndLoadsLocal, 0, STORE_FAST_LOAD_FAST);
#endif
#if SINCE(14)
  ROLE(kLoadsLocal, 0, LOAD_FAST_BORROW);
  ROLE(kLoadsTwoLocals, 0, LOAD_FAST_BORROW_LOAD_FAST_BORROW);
  ROLE(kLoadsSmallInt, 0, LOAD_SMALL_INT);
#endif
}

static void describe_stores(struct Opcode* opcodes) {
  STORES(kStoresLocal, STORE_FAST);
  STORES(kStoresCell, STORE_DEREF);
  STORES(kStoresName, STORE_NAME, STORE_GLOBAL, STORE_ATTR);
}

static void describe_operations(struct Opcode* opcodes) {
  ROLE(kOperator, 1, UNARY_NEGATIVE, UNARY_NOT, UNARY_INVERT, GET_ITER);
  ROLE(kOperator, 2, COMPARE_OP, CONTAINS_OP, DELETE_SUBSCR);
  ROLE(kAssigns, 2, STORE_ATTR);
  ROLE(kAssigns, 3, STORE_SUBSCR);
  ROLE(kCallsUnpacked, SINCE(11) ? 2 : 1, CALL_FUNCTION_EX);
#if SINCE(11)
  ROLE(kOperator, 2, BINARY_OP);
  ROLE(kCalls, 2, CALL);
#else
  ROLE(kOperator, 2, BINARY_ADD, BINARY_SUBTRACT, BINARY_MULTIPLY, BINARY_MATRIX_MULTIPLY, BINARY_TRUE_DIVIDE,
       BINARY_FLOOR_DIVIDE, BINARY_MODULO, BINARY_POWER, BINARY_LSHIFT, BINARY_RSHIFT, BINARY_AND, BINARY_OR,
       BINARY_XOR, INPLACE_ADD, INPLACE_SUBTRACT, INPLACE_MULTIPLY, INPLACE_MATRIX_MULTIPLY, INPLACE_TRUE_DIVIDE,
       INPLACE_FLOOR_DIVIDE, INPLACE_MODULO, INPLACE_POWER, INPLACE_LSHIFT, INPLACE_RSHIFT, INPLACE_AND, INPLACE_OR,
       INPLACE_XOR);
  ROLE(kCalls, 1, CALL_FUNCTION);
  ROLE(kCalls, 2, CALL_METHOD);
  ROLE(kCallsWithKeywords, 1, CALL_FUNCTION_KW);
#endif
#if SINCE(12)
  ROLE(kOperator, 3, BINARY_SLICE, LOAD_SUPER_ATTR);
  ROLE(kAssigns, 4, STORE_SLICE);
#else
  ROLE(kOperator, 1, UNARY_POSITIVE);
  opcodes[COMPARE_OP].stores_result_first = true;
#endif
#if SINCE(13)
  ROLE(kOperator, 1, TO_BOOL, FORMAT_SIMPLE, CONVERT_VALUE);
  ROLE(kOperator, 2, FORMAT_WITH_SPEC);
  ROLE(kCallsWithKeywords, 2, CALL_KW);
#elif SINCE(11)
  ROLE(kNamesKeywords, 0, KW_NAMES);
#endif
#if SINCE(11) && !SINCE(12)
  ROLE(kPreparesCall, 2, PRECALL);
#endif
#if SINCE(14)
  ROLE(kSubscript, NB_SUBSCR, BINARY_OP);
#else
  ROLE(kSubscript, 0, BINARY_SUBSCR);
#endif
}

// What else an expression is made of.
static void describe_the_rest(struct Opcode* opcodes) {
  ROLE(kPrefix, 0, EXTENDED_ARG);
  ROLE(kStarredAssignment, 0, UNPACK_EX);
  ROLE(kMakesTuple, 0, BUILD_TUPLE);
  ROLE(kWritesNoSlot, 0, NOP, POP_TOP, STORE_FAST, STORE_DEREF, STORE_NAME, STORE_GLOBAL, LIST_APPEND, LIST_EXTEND,
       SET_ADD, SET_UPDATE, MAP_ADD, DICT_MERGE, DICT_UPDATE);
  ROLE(kWritesResult, 0, BUILD_LIST, BUILD_SET, BUILD_MAP, BUILD_SLICE, BUILD_STRING, IS_OP, FOR_ITER, MAKE_FUNCTION,
       GET_AWAITABLE, YIELD_VALUE);
#if SINCE(11)
  ROLE(kCopies, 0, COPY);
  ROLE(kSwaps, 0, SWAP);
  ROLE(kWritesNoSlot, 0, RESUME);
  ROLE(kWritesResult, 0, PUSH_NULL, SEND);
#else
  ROLE(kCopies, 1, DUP_TOP);
  ROLE(kCopiesTwo, 2, DUP_TOP_TWO);
  ROLE(kRotates, 2, ROT_TWO);
  ROLE(kRotates, 3, ROT_THREE);
  ROLE(kWritesResult, 0, YIELD_FROM);
#endif
#if SINCE(12)
  ROLE(kMakesTuple, 0, CALL_INTRINSIC_1);  // the one that a call's arguments go through makes a tuple of a list
  ROLE(kWritesNoSlot, 0, END_FOR);
  ROLE(kWritesResult, 0, LOAD_FAST_AND_CLEAR, END_SEND);
#else
  ROLE(kMakesTuple, 0, LIST_TO_TUPLE);
#endif
#if SINCE(13)
  ROLE(kWritesNoSlot, 0, STORE_FAST_STORE_FAST);
  ROLE(kWritesResult, 0, SET_FUNCTION_ATTRIBUTE);
#else
  ROLE(kWritesResult, 0, FORMAT_VALUE, LOAD_CLOSURE);
#endif
#if SINCE(14)
  ROLE(kWritesNoSlot, 0, NOT_TAKEN, POP_ITER);
  ROLE(kWritesResult, 0, LOAD_COMMON_CONSTANT);
#else
  ROLE(kWritesResult, 0, BUILD_CONST_KEY_MAP);
#endif
}

// The compiler's account of the stack is not the evaluator's in these few places.
static int true_effect(int opcode, int argument, bool jumps) {
  const int effect = PyCompile_OpcodeStackEffectWithJump(opcode, argument, jumps);
#if SINCE(11)
  if (opcode == RETURN_GENERATOR) return 1;  // the value that the generator is first sent
#elif SINCE(10)
  if (opcode == GEN_START) return 0;  // likewise
#endif
#if SINCE(11) && !SINCE(12)
  if (opcode == PRECALL) return 0;
  if (opcode == CALL) return -1 - argument;
#endif
  return effect;
}

static int plain_form(int opcode) {
#if SINCE(12)
#define INSTRUMENTED(name) \
  case INSTRUMENTED_##name: return name
  // INSTRUMENTED_LINE and INSTRUMENTED_INSTRUCTION stand for any opcode, in a table that changes within a version.
  switch (opcode) {
    INSTRUMENTED(RESUME);
    INSTRUMENTED(CALL);
    INSTRUMENTED(CALL_FUNCTION_EX);
    INSTRUMENTED(LOAD_SUPER_ATTR);
    INSTRUMENTED(RETURN_VALUE);
    INSTRUMENTED(YIELD_VALUE);
    INSTRUMENTED(FOR_ITER);
    INSTRUMENTED(END_FOR);
    INSTRUMENTED(END_SEND);
    INSTRUMENTED(JUMP_FORWARD);
    INSTRUMENTED(JUMP_BACKWARD);
    INSTRUMENTED(POP_JUMP_IF_FALSE);
    INSTRUMENTED(POP_JUMP_IF_TRUE);
    INSTRUMENTED(POP_JUMP_IF_NONE);
    INSTRUMENTED(POP_JUMP_IF_NOT_NONE);
#if SINCE(13)
    INSTRUMENTED(CALL_KW);
#endif
#if SINCE(14)
    INSTRUMENTED(NOT_TAKEN);
    INSTRUMENTED(POP_ITER);
    INSTRUMENTED(END_ASYNC_FOR);
#else
    INSTRUMENTED(RETURN_CONST);
#endif
    case INSTRUMENTED_LINE:
    case INSTRUMENTED_INSTRUCTION: return 0;
    default: break;
  }
#endif
#if SINCE(11)
  return _PyOpcode_Deopt[opcode];
#else
  return opcode;
#endif
}
