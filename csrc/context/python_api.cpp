#include "context/python_api.h"

#include <pthread.h>

#include "context/store.h"

namespace segvcatch::context {
namespace {

// A Python object as the store keeps it. No object makes this raise: a note must never fail the job.
class Converted {
 public:
  explicit Converted(PyObject* object, bool as_text = false) {
    if (as_text || !convert_scalar(object)) convert_text(object);
  }
  Converted(const Converted&) = delete;
  Converted& operator=(const Converted&) = delete;
  ~Converted() { Py_XDECREF(owned_); }

  Value value() const { return value_; }
  View text() const { return text_; }

 private:
  // Takes over a new reference, or clears the error that came instead of one.
  bool own(PyObject* object) {
    if (object == nullptr) {
      if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) != 0) PyErr_SetInterrupt();
      PyErr_Clear();
      return false;
    }
    Py_XDECREF(owned_);
    owned_ = object;
    return true;
  }

  bool convert_scalar(PyObject* object) {
    if (object == Py_None || PyBool_Check(object)) {
      value_ = {object == Py_None ? Kind::kNone : Kind::kBool, object == Py_True ? 1 : 0, 0};
      return true;
    }
    if (PyFloat_Check(object)) {
      value_ = {Kind::kReal, 0, PyFloat_AS_DOUBLE(object)};
      return true;
    }
    if (!PyLong_Check(object)) {
      if (PyIndex_Check(object) == 0 || !own(PyNumber_Index(object))) return false;
      object = owned_;
    }
    int overflow = 0;
    value_ = {Kind::kWhole, PyLong_AsLongLongAndOverflow(object, &overflow), 0};
    return overflow == 0;
  }

  void convert_text(PyObject* object) {
    value_.kind = Kind::kText;
    text_ = Py_TYPE(object)->tp_name;  // if all else fails
    if (!PyUnicode_Check(object) && !PyBytes_Check(object)) {
      if (!own(PyObject_Str(object))) return;
      object = owned_;
    }
    if (PyUnicode_Check(object)) {
      Py_ssize_t size = 0;
      if (const char* utf8 = PyUnicode_AsUTF8AndSize(object, &size)) {
        text_ = View(utf8, size);
        return;
      }
      PyErr_Clear();
      if (!own(PyUnicode_AsEncodedString(object, "utf-8", "surrogateescape")) &&
          !own(PyUnicode_AsEncodedString(object, "utf-8", "backslashreplace"))) {
        return;
      }
      object = owned_;
    }
    text_ = View(PyBytes_AS_STRING(object), PyBytes_GET_SIZE(object));
  }

  Value value_{};
  View text_;
  PyObject* owned_ = nullptr;
};

PyObject* set_context(PyObject* /*module*/, PyObject* const* values, Py_ssize_t positional, PyObject* names) {
  if (positional != 0) {
    return PyErr_Format(PyExc_TypeError, "set_context() takes keyword arguments only, as in set_context(step=7)");
  }
  for (Py_ssize_t i = 0; names != nullptr && i < PyTuple_GET_SIZE(names); ++i) {
    const Converted value(values[i]);
    set(Converted(PyTuple_GET_ITEM(names, i), true).text(), value.value(), value.text());
  }
  Py_RETURN_NONE;
}

PyObject* breadcrumb(PyObject* /*module*/, PyObject* message) {
  add_breadcrumb(Converted(message, true).text(), true);
  Py_RETURN_NONE;
}

PyObject* logged_breadcrumb(PyObject* /*module*/, PyObject* message) {
  add_breadcrumb(Converted(message, true).text(), false);
  Py_RETURN_NONE;
}

struct Block {
  PyObject base;
  PyObject* values;  // a dict, or null
  Scope scope;
};

Block& as_block(PyObject* self) { return *reinterpret_cast<Block*>(self); }

PyObject* new_block(PyTypeObject* type, PyObject* positional, PyObject* keywords) {
  if (PyTuple_GET_SIZE(positional) != 0) {
    return PyErr_Format(PyExc_TypeError, "context() takes keyword arguments only, as in context(sample=path)");
  }
  PyObject* self = type->tp_alloc(type, 0);
  if (self == nullptr || keywords == nullptr) return self;
  as_block(self).values = PyDict_Copy(keywords);
  if (as_block(self).values == nullptr) Py_CLEAR(self);
  return self;
}

Task current_task() {
  PyThreadState* state = PyThreadState_Get();
  // A thread or greenlet gets its Context on first use.
  if (state->context == nullptr) {
    PyObject* copy = PyContext_CopyCurrent();
    if (copy == nullptr) PyErr_Clear();
    Py_XDECREF(copy);
  }
  // The link to the outer one is a Context's first field in every version.
  return {reinterpret_cast<uint64_t>(state->context), reinterpret_cast<uint64_t>(&state->context), sizeof(PyObject)};
}

PyObject* enter_block(PyObject* self, PyObject* /*unused*/) {
  Block& block = as_block(self);
  const Task task = current_task();
  PyObject* key = nullptr;
  PyObject* object = nullptr;
  for (Py_ssize_t at = 0; block.values != nullptr && PyDict_Next(block.values, &at, &key, &object) != 0;) {
    const Converted value(object);
    push(block.scope, task, Converted(key, true).text(), value.value(), value.text());
  }
  Py_RETURN_NONE;
}

PyObject* exit_block(PyObject* self, PyObject* const* exception, Py_ssize_t count) {
  Block& block = as_block(self);
  Unwinding unwinding = {};
  if (count == 3 && PyTraceBack_Check(exception[2])) {
    const auto* entry = reinterpret_cast<PyTracebackObject*>(exception[2]);
    unwinding = {reinterpret_cast<uint64_t>(entry), reinterpret_cast<uint64_t>(entry->tb_frame), entry->tb_lasti};
  }
  const auto task_context = reinterpret_cast<uint64_t>(PyThreadState_Get()->context);
  for (Py_ssize_t left = block.values != nullptr ? PyDict_GET_SIZE(block.values) : 0; left > 0; --left) {
    pop(block.scope, task_context, unwinding.traceback != 0 ? &unwinding : nullptr);
  }
  Py_RETURN_NONE;
}

int visit_block(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(as_block(self).values);
  return 0;
}

void delete_block(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  while (as_block(self).scope != kEmptyScope) pop(as_block(self).scope);
  Py_XDECREF(as_block(self).values);
  type->tp_free(self);
  Py_DECREF(type);
}

template <typename Function>
PyCFunction as_method(Function* function) noexcept {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

PyMethodDef functions[] = {
    {"set_context", as_method(set_context), METH_FASTCALL | METH_KEYWORDS,
     "set_context(**values)\n--\n\nRecord values, such as step=1840, for any later crash of this process. None removes "
     "one."},
    {"breadcrumb", breadcrumb, METH_O,
     "breadcrumb(message, /)\n--\n\nRecord an event. A dump holds the latest 100, with their times."},
    {"logged_breadcrumb", logged_breadcrumb, METH_O,
     "logged_breadcrumb(message, /)\n--\n\nRecord an event that is no sign of progress, since a stuck job logs too."},
    {}};

PyMethodDef block_methods[] = {
    {"__enter__", enter_block, METH_NOARGS, nullptr}, {"__exit__", as_method(exit_block), METH_FASTCALL, nullptr}, {}};

char block_doc[] =
    "context(**values)\n--\n\nRecord values for the current thread or task while a `with` block runs, such as "
    "sample=path.";

PyType_Slot block_slots[] = {{Py_tp_new, reinterpret_cast<void*>(new_block)},
                             {Py_tp_dealloc, reinterpret_cast<void*>(delete_block)},
                             {Py_tp_traverse, reinterpret_cast<void*>(visit_block)},
                             {Py_tp_methods, block_methods},
                             {Py_tp_doc, block_doc},
                             {}};

PyType_Spec block_spec = {"segvcatch.context", sizeof(Block), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, block_slots};

}  // namespace

bool add_to_module(PyObject* module) {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, after_fork);
  PyObject* type = PyType_FromSpec(&block_spec);
  const bool added = type != nullptr && PyObject_SetAttrString(module, "context", type) == 0;
  Py_XDECREF(type);
  return added && PyModule_AddFunctions(module, functions) == 0;
}

}  // namespace segvcatch::context
