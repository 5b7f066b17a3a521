// Checks the layout against the running interpreter, and finds what cannot be compiled in. This runs in a healthy
// process, so it follows no pointer before it has compared it with one that Python's own API gave.
#include "cpython/internals.h"
#include "cpython/layout.h"

// Python does not export its tables of opcodes, but its headers hold them.
#if SINCE(13)
#define NEED_OPCODE_METADATA
#include <internal/pycore_opcode_metadata.h>
#elif SINCE(11)
#define NEED_OPCODE_TABLES
#include <internal/pycore_opcode.h>
#endif
#include "cpython/opcode_roles.h"

enum { kRuntimeWords = 512, kInterpreterWords = 2048 };

static uint64_t word_at(const void* base, size_t offset) {
  uint64_t word = 0;
  memcpy(&word, (const char*)base + offset, sizeof word);
  return word;
}

// PyInterpreterState_Next and PyInterpreterState_ThreadHead each return one field. Given a stand-in whose every
// word holds its own offset, they return that field's offset.
static bool find_interpreter_fields(struct PythonRuntime* runtime) {
  uint64_t* stand_in = PyMem_RawMalloc(kInterpreterWords * sizeof *stand_in);
  if (stand_in == NULL) return false;
  for (size_t i = 0; i < kInterpreterWords; ++i) stand_in[i] = i * sizeof *stand_in;
  runtime->next_interpreter = (size_t)PyInterpreterState_Next((PyInterpreterState*)stand_in);
  runtime->first_thread = (size_t)PyInterpreterState_ThreadHead((PyInterpreterState*)stand_in);
  PyMem_RawFree(stand_in);
  return runtime->first_thread < kInterpreterWords * sizeof *stand_in &&
         runtime->next_interpreter < kInterpreterWords * sizeof *stand_in;
}

static bool find_runtime_fields(struct PythonRuntime* runtime) {
#if SINCE(13)
  runtime->finalizing_at = (uint64_t)&_PyRuntime + _PyRuntime.debug_offsets.runtime_state.finalizing;
#else
  runtime->finalizing_at = (uint64_t)&_PyRuntime._finalizing;
#endif
#if !SINCE(12)
  runtime->gil_holder_at = (uint64_t)&_PyRuntime.gilstate.tstate_current;
  if (word_at(&_PyRuntime.gilstate.tstate_current, 0) != (uint64_t)PyThreadState_Get()) runtime->gil_holder_at = 0;
#endif
  // The list's head is the first pointer to an interpreter.
  for (size_t at = 0; at < Py_MIN(kRuntimeWords * sizeof(uint64_t), sizeof _PyRuntime); at += sizeof(uint64_t)) {
    runtime->first_interpreter_at = (uint64_t)&_PyRuntime + at;
    if (word_at(&_PyRuntime, at) == (uint64_t)PyInterpreterState_Head()) return true;
  }
  return false;
}

static bool field_is_attribute(PyCodeObject* code, size_t offset, const char* name) {
  PyObject* value = PyObject_GetAttrString((PyObject*)code, name);
  const bool same = value != NULL && word_at(code, offset) == (uint64_t)value;
  Py_XDECREF(value);
  PyErr_Clear();
  return same;
}

static bool describes_current_frame(const struct PythonLayout* layout) {
  const PyThreadState* thread = PyThreadState_Get();
  PyFrameObject* object = PyEval_GetFrame();
  if (object == NULL || word_at(thread, layout->thread.pthread) != PyThread_get_thread_ident()) return false;
#if SINCE(11)
  const void* frame = object->f_frame;
#else
  const void* frame = object;
#endif
#if SINCE(11) && !SINCE(13)
  // The CFrame is a local of a function that called us, so it lies a little way up this stack.
  const uint64_t cframe = word_at(thread, layout->thread.cframe);
  if (cframe - (uint64_t)__builtin_frame_address(0) > 1 << 20) return false;
  if (word_at((const void*)cframe, layout->cframe.current_frame) != (uint64_t)frame) return false;
#else
  if (word_at(thread, layout->thread.current_frame) != (uint64_t)frame) return false;
#endif
  PyCodeObject* code = PyFrame_GetCode(object);
  const bool same = (word_at(frame, layout->frame.code) & ~layout->reference_tag_bits) == (uint64_t)code &&
                    field_is_attribute(code, layout->code.name, "co_name") &&
                    field_is_attribute(code, layout->code.file, "co_filename") &&
                    field_is_attribute(code, layout->code.line_table, SINCE(10) ? "co_linetable" : "co_lnotab");
  Py_DECREF(code);
  return same;
}

static void find_effects(int number, struct Opcode* opcode) {
  opcode->is_known = number != 0 && true_effect(number, 0, false) != PY_INVALID_STACK_EFFECT;
  if (!opcode->is_known) return;
  for (int argument = 0; argument < kTabledArguments; ++argument) {
    opcode->effects[argument] = (int8_t)true_effect(number, argument, false);
  }
  opcode->growth = (int8_t)(true_effect(number, kTabledArguments, false) - opcode->effects[0]);
  opcode->jump_effect = (int8_t)true_effect(number, 0, true);
#if SINCE(11)
  opcode->caches = _PyOpcode_Caches[number];
#endif
}

void segvcatch_describe_opcodes(struct Opcode* opcodes) {
  describe_jumps(opcodes);
  describe_loads(opcodes);
  describe_stores(opcodes);
  describe_operations(opcodes);
  describe_the_rest(opcodes);
  for (int number = 0; number < kOpcodeCount; ++number) {
    if (plain_form(number) == number) find_effects(number, &opcodes[number]);
  }
  for (int number = 0; number < kOpcodeCount; ++number) opcodes[number] = opcodes[plain_form(number)];
}

bool segvcatch_probe_python(struct PythonRuntime* runtime) {
  runtime->type_type = (uint64_t)&PyType_Type;
  runtime->code_type = (uint64_t)&PyCode_Type;
  runtime->cell_type = (uint64_t)&PyCell_Type;
  runtime->float_type = (uint64_t)&PyFloat_Type;
  runtime->evaluator = (uint64_t)&_PyEval_EvalFrameDefault;
  if (PyInterpreterState_Get() == PyInterpreterState_Main()) runtime->modules = (uint64_t)PyImport_GetModuleDict();
  return find_runtime_fields(runtime) && find_interpreter_fields(runtime) &&
         describes_current_frame(segvcatch_python_layout());
}
