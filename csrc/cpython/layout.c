#include "cpython/layout.h"

#include "cpython/internals.h"

// The word that holds a structure's bit fields, when only one of them is set.
#define BITS_OF(type, word, field, result)                                         \
  do {                                                                             \
    type probe;                                                                    \
    memset(&probe, 0, sizeof probe);                                               \
    probe.word.field = 1;                                                          \
    memcpy(&(result), (const char*)&probe + offsetof(type, word), sizeof(result)); \
  } while (0)

static void describe_objects(struct PythonLayout* layout) {
  layout->object.header_bytes = sizeof(PyObject);
  layout->object.type = offsetof(PyObject, ob_type);
  layout->object.size = offsetof(PyVarObject, ob_size);
#ifdef Py_GIL_DISABLED
  layout->free_threaded = true;
  layout->object.local_count = offsetof(PyObject, ob_ref_local);
  layout->object.shared_count = offsetof(PyObject, ob_ref_shared);
#endif

  layout->type.name = offsetof(PyTypeObject, tp_name);
  layout->type.flags = offsetof(PyTypeObject, tp_flags);
  layout->type.base = offsetof(PyTypeObject, tp_base);
  layout->type.call = offsetof(PyTypeObject, tp_call);
  layout->type.dict = offsetof(PyTypeObject, tp_dict);
  layout->type.basic_size = offsetof(PyTypeObject, tp_basicsize);
  layout->type.dict_offset = offsetof(PyTypeObject, tp_dictoffset);
  layout->type.cached_keys = offsetof(PyHeapTypeObject, ht_cached_keys);
  layout->type.is_type = Py_TPFLAGS_TYPE_SUBCLASS;
  layout->type.is_int = Py_TPFLAGS_LONG_SUBCLASS;
  layout->type.is_str = Py_TPFLAGS_UNICODE_SUBCLASS;
  layout->type.is_bytes = Py_TPFLAGS_BYTES_SUBCLASS;
  layout->type.is_dict = Py_TPFLAGS_DICT_SUBCLASS;
  layout->type.is_list = Py_TPFLAGS_LIST_SUBCLASS;
  layout->type.is_tuple = Py_TPFLAGS_TUPLE_SUBCLASS;
  layout->type.is_heap_type = Py_TPFLAGS_HEAPTYPE;
  layout->type.is_method_descriptor = Py_TPFLAGS_METHOD_DESCRIPTOR;

  layout->str.length = offsetof(PyASCIIObject, length);
  layout->str.state = offsetof(PyASCIIObject, state);
  layout->str.ascii_data = sizeof(PyASCIIObject);
  layout->str.compact_data = sizeof(PyCompactUnicodeObject);
  layout->str.data_pointer = offsetof(PyUnicodeObject, data);
  BITS_OF(PyASCIIObject, state, interned, layout->str.interned_unit);
  BITS_OF(PyASCIIObject, state, kind, layout->str.kind_unit);
  BITS_OF(PyASCIIObject, state, compact, layout->str.compact_bit);
  BITS_OF(PyASCIIObject, state, ascii, layout->str.ascii_bit);
}

static void describe_values(struct PythonLayout* layout) {
  layout->value.int_header = sizeof(PyObject);
  layout->value.int_digits = sizeof(PyVarObject);
  layout->value.int_is_tagged = SINCE(12);
  layout->value.float_value = offsetof(PyFloatObject, ob_fval);
  layout->value.bytes_data = offsetof(PyBytesObject, ob_sval);
  layout->value.tuple_items = offsetof(PyTupleObject, ob_item);
  layout->value.list_items = offsetof(PyListObject, ob_item);
  layout->value.cell_content = offsetof(PyCellObject, ob_ref);
  layout->value.module_dict = sizeof(PyObject);
  layout->value.set_length = offsetof(PySetObject, used);
  layout->value.set_mask = offsetof(PySetObject, mask);
  layout->value.set_table = offsetof(PySetObject, table);
  layout->value.set_entry_bytes = sizeof(setentry);
  layout->value.weak_referent = offsetof(PyWeakReference, wr_object);
  layout->value.method_self = offsetof(PyMethodObject, im_self);
  layout->value.builtin_self = offsetof(PyCFunctionObject, m_self);
  layout->value.method_function = offsetof(PyMethodObject, im_func);
  layout->value.builtin_definition = offsetof(PyCFunctionObject, m_ml);
  layout->value.descriptor_name = offsetof(PyDescrObject, d_name);
  layout->value.function_code = offsetof(PyFunctionObject, func_code);
  layout->value.function_closure = offsetof(PyFunctionObject, func_closure);
  layout->value.member_definition = offsetof(PyMemberDescrObject, d_member);
  layout->value.member_offset = offsetof(PyMemberDef, offset);
}

static void describe_dictionaries(struct PythonLayout* layout) {
  layout->dict.length = offsetof(PyDictObject, ma_used);
  layout->dict.keys = offsetof(PyDictObject, ma_keys);
  layout->dict.values = offsetof(PyDictObject, ma_values);
#if SINCE(11)
  layout->dict.first_value = offsetof(PyDictValues, values);
  layout->dict.entry_count = offsetof(PyDictKeysObject, dk_nentries);
  layout->dict.indices = offsetof(PyDictKeysObject, dk_indices);
  layout->dict.log2_index_bytes = offsetof(PyDictKeysObject, dk_log2_index_bytes);
  layout->dict.kind = offsetof(PyDictKeysObject, dk_kind);
  layout->instance.managed_flag = Py_TPFLAGS_MANAGED_DICT;
#else
  // No installed header has these: the keys start with five words, of which these are the second and the last.
  layout->dict.size = 8;
  layout->dict.entry_count = 32;
  layout->dict.indices = 40;
#endif

#if SINCE(13)
  layout->instance.dict = MANAGED_DICT_OFFSET;
  layout->instance.inline_flag = Py_TPFLAGS_INLINE_VALUES;
  layout->instance.inline_values = SINCE(14) ? 0 : sizeof(PyObject);
#elif SINCE(11)
  layout->instance.dict = -24;
  layout->instance.values = SINCE(12) ? 0 : -32;
  layout->instance.dict_may_be_values = SINCE(12);
#endif
}

static void describe_code(struct PythonLayout* layout) {
  layout->code.name = offsetof(PyCodeObject, co_name);
  layout->code.file = offsetof(PyCodeObject, co_filename);
  layout->code.first_line = offsetof(PyCodeObject, co_firstlineno);
  layout->code.flags = offsetof(PyCodeObject, co_flags);
  layout->code.arguments = offsetof(PyCodeObject, co_argcount);
  layout->code.keyword_arguments = offsetof(PyCodeObject, co_kwonlyargcount);
  layout->code.names = offsetof(PyCodeObject, co_names);
  layout->code.constants = offsetof(PyCodeObject, co_consts);
  layout->code.stack_size = offsetof(PyCodeObject, co_stacksize);
  layout->code.optimized_flag = CO_OPTIMIZED;
  layout->code.star_flag = CO_VARARGS;
  layout->code.double_star_flag = CO_VARKEYWORDS;
#if SINCE(10)
  layout->line_table = SINCE(11) ? kLocations : kLinetable;
  layout->code.line_table = offsetof(PyCodeObject, co_linetable);
#else
  layout->line_table = kLnotab;
  layout->code.line_table = offsetof(PyCodeObject, co_lnotab);
#endif
#if SINCE(11)
  layout->code.qualified_name = offsetof(PyCodeObject, co_qualname);
  layout->code.bytecode = offsetof(PyCodeObject, co_code_adaptive);
  layout->code.first_traceable = offsetof(PyCodeObject, _co_firsttraceable);
  layout->code.local_names = offsetof(PyCodeObject, co_localsplusnames);
  layout->code.exception_table = offsetof(PyCodeObject, co_exceptiontable);
#else
  layout->code.local_names = offsetof(PyCodeObject, co_varnames);
  layout->code.cell_names = offsetof(PyCodeObject, co_cellvars);
  layout->code.free_names = offsetof(PyCodeObject, co_freevars);
  layout->code.bytecode_object = offsetof(PyCodeObject, co_code);
#endif
#if defined(Py_GIL_DISABLED) && SINCE(14)
  layout->code.thread_bytecodes = offsetof(PyCodeObject, co_tlbc);
  layout->frame.thread_bytecode_index = offsetof(_PyInterpreterFrame, tlbc_index);
#endif
}

static void describe_frames(struct PythonLayout* layout) {
#if SINCE(11)
  layout->frame.previous = offsetof(_PyInterpreterFrame, previous);
  layout->frame.fast_locals = offsetof(_PyInterpreterFrame, localsplus);
  layout->frame.locals = offsetof(_PyInterpreterFrame, f_locals);
  layout->frame.globals = offsetof(_PyInterpreterFrame, f_globals);
  layout->frame.builtins = offsetof(_PyInterpreterFrame, f_builtins);
  layout->frame.owner = offsetof(_PyInterpreterFrame, owner);
  layout->frame.generator_owner = FRAME_OWNED_BY_GENERATOR;
#else
  layout->frame.previous = offsetof(PyFrameObject, f_back);
  layout->frame.fast_locals = offsetof(PyFrameObject, f_localsplus);
  layout->frame.locals = offsetof(PyFrameObject, f_locals);
  layout->frame.globals = offsetof(PyFrameObject, f_globals);
  layout->frame.builtins = offsetof(PyFrameObject, f_builtins);
  layout->frame.value_stack = offsetof(PyFrameObject, f_valuestack);
#endif

#if SINCE(14)
  layout->frame.stack_top_pointer = offsetof(_PyInterpreterFrame, stackpointer);
#elif SINCE(11)
  layout->frame.stack_top_index = offsetof(_PyInterpreterFrame, stacktop);
#endif

#if SINCE(13)
  layout->frame.code = offsetof(_PyInterpreterFrame, f_executable);
  layout->frame.instruction = offsetof(_PyInterpreterFrame, instr_ptr);
#elif SINCE(11)
  layout->frame.code = offsetof(_PyInterpreterFrame, f_code);
  layout->frame.instruction = offsetof(_PyInterpreterFrame, prev_instr);
#else
  layout->frame.code = offsetof(PyFrameObject, f_code);
  layout->frame.instruction = offsetof(PyFrameObject, f_lasti);
  layout->frame.instruction_scale = SINCE(10) ? 2 : 1;
#endif

#if SINCE(14)
  layout->anchor = kShimFrame;
  layout->frame.first_shim_owner = FRAME_OWNED_BY_INTERPRETER;
  layout->reference_tag_bits = 3;
#elif SINCE(12)
  layout->anchor = kShimFrame;
  layout->frame.first_shim_owner = FRAME_OWNED_BY_CSTACK;
#elif SINCE(11)
  layout->anchor = kCFramePerEntry;
  layout->frame.is_entry = offsetof(_PyInterpreterFrame, is_entry);
  layout->cframe.previous = offsetof(_PyCFrame, previous);
#elif SINCE(10)
  layout->anchor = kCFrameEach;
  layout->cframe.previous = offsetof(CFrame, previous);
#else
  layout->anchor = kByCounting;
#endif
}

static void describe_threads(struct PythonLayout* layout) {
  layout->thread.next = offsetof(PyThreadState, next);
  layout->thread.pthread = offsetof(PyThreadState, thread_id);
#if SINCE(13)
  layout->thread.current_frame = offsetof(PyThreadState, current_frame);
#elif SINCE(11)
  layout->cframe.current_frame = offsetof(_PyCFrame, current_frame);
#else
  layout->thread.current_frame = offsetof(PyThreadState, frame);
#endif
#if SINCE(10) && !SINCE(13)
  layout->thread.cframe = offsetof(PyThreadState, cframe);
#endif

#if SINCE(14)
  layout->thread.status = offsetof(PyThreadState, holds_gil);
  layout->thread.holds_gil_bits = 1;
#elif SINCE(13)
  layout->thread.status = offsetof(PyThreadState, _status);
  BITS_OF(PyThreadState, _status, holds_gil, layout->thread.holds_gil_bits);
#elif SINCE(12)
  layout->thread.status = offsetof(PyThreadState, _status);
  BITS_OF(PyThreadState, _status, active, layout->thread.holds_gil_bits);
#endif
}

static void describe_exceptions(struct PythonLayout* layout) {
  layout->type.is_exception = Py_TPFLAGS_BASE_EXC_SUBCLASS;
  layout->thread.handled = offsetof(PyThreadState, exc_info);
#if SINCE(12)
  layout->thread.raised = offsetof(PyThreadState, current_exception);
#else
  layout->thread.raised = offsetof(PyThreadState, curexc_value);
  layout->thread.raised_type = offsetof(PyThreadState, curexc_type);
#endif
  layout->handled.value = offsetof(_PyErr_StackItem, exc_value);
  layout->handled.previous = offsetof(_PyErr_StackItem, previous_item);
  layout->exception.arguments = offsetof(PyBaseExceptionObject, args);
  layout->exception.traceback = offsetof(PyBaseExceptionObject, traceback);
  layout->exception.cause = offsetof(PyBaseExceptionObject, cause);
  layout->exception.context = offsetof(PyBaseExceptionObject, context);
  layout->exception.hides_context = offsetof(PyBaseExceptionObject, suppress_context);
  layout->exception.file_name = offsetof(PyOSErrorObject, filename);
  layout->traceback.next = offsetof(PyTracebackObject, tb_next);
  layout->traceback.frame = offsetof(PyTracebackObject, tb_frame);
  layout->traceback.instruction = offsetof(PyTracebackObject, tb_lasti);
  layout->traceback.line = offsetof(PyTracebackObject, tb_lineno);
#if SINCE(11)
  layout->exception.members = offsetof(PyBaseExceptionGroupObject, excs);
  layout->traceback.frame_data = offsetof(PyFrameObject, f_frame);
#endif
}

static void describe_coroutines(struct PythonLayout* layout) {
#if SINCE(11)
  layout->generator.holds_frame = true;
  layout->generator.frame = offsetof(PyGenObject, gi_iframe);
  layout->generator.state = offsetof(PyGenObject, gi_frame_state);
  layout->generator.running_state = FRAME_EXECUTING;
#elif SINCE(10)
  layout->generator.frame = offsetof(PyGenObject, gi_frame);
  layout->generator.state = offsetof(PyFrameObject, f_state);
  layout->generator.running_state = FRAME_EXECUTING;
  layout->frame.suspended_depth = offsetof(PyFrameObject, f_stackdepth);
#else
  layout->generator.frame = offsetof(PyGenObject, gi_frame);
  layout->generator.state = offsetof(PyFrameObject, f_executing);
  layout->generator.running_state = 1;
  layout->frame.suspended_top = offsetof(PyFrameObject, f_stacktop);
#endif

  // No installed header has the rest. A reader checks the type of what it finds there.
  layout->generator.of_step = sizeof(PyObject);
  layout->task.loop = sizeof(PyObject);
  layout->task.first_callback = sizeof(PyObject) + sizeof(PyObject*);
#if SINCE(14)
  layout->task.node = sizeof(PyObject) + 17 * sizeof(PyObject*);
  layout->task.list = offsetof(_PyThreadStateImpl, asyncio_tasks_head);
#endif
}

static void describe_runtime(struct PythonLayout* layout) {
#if SINCE(13)
#define PUBLISHED(field) offsetof(_PyRuntimeState, debug_offsets.field)
  layout->runtime.finalizing = PUBLISHED(runtime_state.finalizing);
  layout->runtime.first_interpreter = PUBLISHED(runtime_state.interpreters_head);
  layout->runtime.next_interpreter = PUBLISHED(interpreter_state.next);
  layout->runtime.first_thread = PUBLISHED(interpreter_state.threads_head);
  layout->published.free_threaded = PUBLISHED(free_threaded);
  layout->published.next_thread = PUBLISHED(thread_state.next);
  layout->published.pthread = PUBLISHED(thread_state.thread_id);
  layout->published.current_frame = PUBLISHED(thread_state.current_frame);
  layout->published.frame_code = PUBLISHED(interpreter_frame.executable);
  layout->published.instruction = PUBLISHED(interpreter_frame.instr_ptr);
  layout->published.fast_locals = PUBLISHED(interpreter_frame.localsplus);
  layout->published.code_file = PUBLISHED(code_object.filename);
  layout->published.line_table = PUBLISHED(code_object.linetable);
  layout->published.bytecode = PUBLISHED(code_object.co_code_adaptive);
  layout->published.thread_bytes = PUBLISHED(thread_state.size);
#else
  layout->runtime.finalizing = offsetof(_PyRuntimeState, _finalizing);
  layout->runtime.first_interpreter = offsetof(_PyRuntimeState, interpreters.head);
  layout->runtime.next_interpreter = offsetof(PyInterpreterState, next);
#if SINCE(11)
  layout->runtime.first_thread = offsetof(PyInterpreterState, threads.head);
#else
  layout->runtime.first_thread = offsetof(PyInterpreterState, tstate_head);
#endif
#endif
}

const struct PythonLayout* segvcatch_python_layout(void) {
  static struct PythonLayout layout;
  describe_objects(&layout);
  describe_values(&layout);
  describe_dictionaries(&layout);
  describe_code(&layout);
  describe_frames(&layout);
  describe_threads(&layout);
  describe_exceptions(&layout);
  describe_coroutines(&layout);
  describe_runtime(&layout);
  return &layout;
}
