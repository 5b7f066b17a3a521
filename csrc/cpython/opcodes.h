// What each opcode of the CPython that we are built for does to the value stack, and where control goes after it.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// `detail` is the field of that name in Opcode.
enum OpcodeRole {
  kWritesAnySlot,  // the default, which is safe for an opcode that nobody has looked at
  kWritesNoSlot,
  kWritesResult,  // the top slot, and any that it adds
  kPrefix,        // EXTENDED_ARG
  kStarredAssignment,
  kMakesTuple,
  kNamesKeywords,
  kCopies,     // detail: which slot from the top, if the argument does not say
  kCopiesTwo,  // the top two
  kSwaps,
  kRotates,  // detail: how many slots
  kLoadsConstant,
  kLoadsSmallInt,
  kLoadsLocal,  // detail: 1 if the argument counts from the first cell
  kLoadsTwoLocals,
  kStoresAndLoadsLocal,
  kLoadsName,
  kLoadsGlobal,     // detail: how many low bits of the argument are flags
  kLoadsAttribute,  // likewise
  kSubscript,
  kOperator,  // detail: how many operands
  kAssigns,   // to an item or attribute. detail: how many operands, the lowest of which is the value
  // detail: how many slots lie under the arguments, for the callable and for `self`.
  kCalls,
  kCallsWithKeywords,  // their names lie on top
  kCallsUnpacked,      // f(*args, **kwargs)
  kPreparesCall,       // 3.11's PRECALL, whose specialized forms make the call themselves
};

enum JumpKind { kNoJump, kJumpsForward, kJumpsBackward, kJumpsToByte, kJumpsToUnit, kJumpsForwardInBytes };

// What an opcode's argument names, if it gives that a new value.
enum StoreKind { kStoresNothing, kStoresLocal, kStoresCell, kStoresName };

enum { kOpcodeCount = 256, kTabledArguments = 16 };

struct Opcode {
  bool is_known;
  bool ends_path;            // the next instruction does not follow it
  bool stores_result_first;  // before it releases the input in that slot
  uint8_t role, detail, jump, store;
  uint8_t caches;  // how many code units follow it that are not instructions
  // How the stack's depth changes: effects[argument % 16] + growth * (argument / 16), or jump_effect if it jumps.
  int8_t effects[kTabledArguments], growth, jump_effect;
};

// Fills in kOpcodeCount zeroed entries. A specialized or instrumented opcode is described as its plain form. It is not
// for a signal handler.
extern void segvcatch_describe_opcodes(struct Opcode* opcodes);

#ifdef __cplusplus
}
#endif
