// Where a version of CPython keeps things. Every difference between versions is in layout.c, which is C because
// CPython's internal headers are. It describes the version that we are built for, and ci/layouts makes the tables of
// all versions from it. An offset that a version lacks is 0.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum LineTableFormat { kLnotab, kLinetable, kLocations };

// How to tell which native frame runs a Python frame.
enum AnchorKind {
  kByCounting,      // 3.9: the nth Python frame runs in the nth call of _PyEval_EvalFrameDefault
  kCFrameEach,      // 3.10: each Python frame has a CFrame on the C stack
  kCFramePerEntry,  // 3.11: so has each frame that is marked as an entry
  kShimFrame,       // 3.12 and later: each entry puts a frame of its own on the C stack
};

struct PythonLayout {
  enum LineTableFormat line_table;
  enum AnchorKind anchor;
  bool free_threaded;
  uint64_t reference_tag_bits;

  struct {
    size_t header_bytes, type, size, local_count, shared_count;
  } object;
  struct {
    size_t name, flags, base, call, dict, basic_size, dict_offset, cached_keys;
    uint64_t is_type, is_int, is_str, is_bytes, is_dict, is_list, is_tuple, is_heap_type, is_method_descriptor,
        is_exception;
  } type;
  struct {
    size_t length, state, ascii_data, compact_data, data_pointer;
    uint32_t interned_unit, kind_unit, compact_bit, ascii_bit;
  } str;
  struct {
    size_t int_header, int_digits, float_value, bytes_data, tuple_items, list_items, cell_content, module_dict;
    size_t set_length, set_mask, set_table, set_entry_bytes, weak_referent;
    size_t method_self, builtin_self, member_definition, member_offset;
    size_t method_function, builtin_definition, descriptor_name, function_code, function_closure;
    bool int_is_tagged;
  } value;
  struct {
    size_t length, keys, values, first_value, entry_count, indices;
    size_t size;                    // up to 3.10
    size_t log2_index_bytes, kind;  // from 3.11
  } dict;
  // Where an instance with a managed dictionary keeps its attributes.
  struct {
    uint64_t managed_flag, inline_flag;
    ptrdiff_t dict, values;   // from the object; `values` is 3.11's pointer
    bool dict_may_be_values;  // 3.12 sets the lowest bit of `dict` for that
    size_t inline_values;     // from the object; 0 where the type's basic size gives it
  } instance;
  struct {
    size_t name, qualified_name, file, first_line, line_table, flags, arguments, keyword_arguments;
    size_t bytecode, first_traceable, thread_bytecodes;
    size_t local_names, names, constants, stack_size;
    size_t cell_names, free_names, bytecode_object;  // up to 3.10
    size_t exception_table;                          // from 3.11
    uint32_t optimized_flag, star_flag, double_star_flag;
  } code;
  struct {
    size_t previous, code, instruction, fast_locals, locals, globals, builtins, is_entry, owner, thread_bytecode_index;
    size_t value_stack;                         // up to 3.10; later it follows the fast locals
    size_t stack_top_index, stack_top_pointer;  // from 3.11, one or the other
    size_t suspended_depth, suspended_top;      // 3.10 and 3.9, which keep these only in a suspended frame
    size_t instruction_scale;                   // where `instruction` is an index and not a pointer
    int generator_owner, first_shim_owner;
  } frame;
  struct {
    size_t current_frame, previous;
  } cframe;
  struct {
    size_t next, pthread, current_frame, cframe, status, handled;
    size_t raised, raised_type;  // up to 3.11 the type is apart, and `raised` may be only the arguments for it
    uint32_t holds_gil_bits;
  } thread;
  // An entry in a thread's stack of the exceptions that it is handling.
  struct {
    size_t value, previous;
  } handled;
  struct {
    size_t arguments, traceback, cause, context, hides_context;
    size_t file_name;  // of an OSError
    size_t members;    // of a group, from 3.11
  } exception;
  struct {
    size_t next, frame, instruction, line;
    size_t frame_data;  // from 3.11: where a frame object points to the interpreter's frame
  } traceback;
  // Generators, coroutines and asynchronous generators are laid out alike.
  struct {
    size_t frame, state;  // up to 3.10 `frame` is a pointer, and `state` lies in what it points to
    bool holds_frame;
    int running_state;  // a suspended one's is lower
    size_t of_step;     // where the awaitable for one step of an asynchronous generator points to it
  } generator;
  // asyncio's Task, where it is written in C.
  struct {
    size_t loop, first_callback;
    size_t node, list;  // from 3.14: its place in a list, whose head is in the thread state
  } task;
  // For a process that cannot be probed. Up to 3.12 these are offsets in _PyRuntime and in an interpreter's state.
  // Later a process publishes them, and these say where in _PyRuntime.
  struct {
    size_t finalizing, first_interpreter, next_interpreter, first_thread;
  } runtime;
  // From 3.13: where it publishes some of the offsets above, which must agree.
  struct {
    size_t free_threaded, next_thread, pthread, current_frame, frame_code, instruction, fast_locals;
    size_t code_file, line_table, bytecode, thread_bytes;
  } published;
};

extern const struct PythonLayout* segvcatch_python_layout(void);

// Addresses in the running interpreter, found at import, since _PyRuntime and PyInterpreterState change even
// within a version.
struct PythonRuntime {
  uint64_t first_interpreter_at, finalizing_at;
  uint64_t gil_holder_at;  // up to 3.11
  size_t next_interpreter, first_thread;
  uint64_t type_type, code_type, cell_type, float_type, modules;
  uint64_t evaluator;  // _PyEval_EvalFrameDefault
};

// Needs an attached thread state. Returns false if the layout does not describe the running interpreter.
extern bool segvcatch_probe_python(struct PythonRuntime* runtime);

#ifdef __cplusplus
}
#endif
