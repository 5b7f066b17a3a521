// The layout and the opcodes of every CPython that can be read from outside.
#pragma once

#include "cpython/layout.h"
#include "cpython/opcodes.h"

#ifdef __cplusplus
extern "C" {
#endif

struct KnownPython {
  int minor;
  struct PythonLayout layout;
  struct Opcode opcodes[kOpcodeCount];
};

// Null if there is no table.
extern const struct KnownPython* segvcatch_known_python(int minor, bool free_threaded);

#ifdef __cplusplus
}
#endif
