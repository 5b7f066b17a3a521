// For code that runs within Python's built-in functions, and must leave no trace there. All of it needs the GIL.
#pragma once

#include <Python.h>

#include <memory>

namespace segvcatch {

struct Release {
  void operator()(void* object) const { Py_DECREF(static_cast<PyObject*>(object)); }
};
template <typename T = PyObject>
using Owned = std::unique_ptr<T, Release>;

// Our own errors must not reach the program, nor replace one that it is raising.
class ErrorKept {
 public:
  ErrorKept() { PyErr_Fetch(&parts_[0], &parts_[1], &parts_[2]); }
  ErrorKept(const ErrorKept&) = delete;
  ErrorKept& operator=(const ErrorKept&) = delete;
  ~ErrorKept() { PyErr_Restore(parts_[0], parts_[1], parts_[2]); }

 private:
  PyObject* parts_[3] = {};
};

inline bool runs_function(PyFrameObject* frame, const char* name) {
  return frame != nullptr &&
         PyUnicode_CompareWithASCIIString(Owned<PyCodeObject>(PyFrame_GetCode(frame))->co_name, name) == 0;
}

// Puts `Replacement` behind a built-in function.
template <auto Replacement>
struct Builtin {
  static inline decltype(Replacement) real;
  static inline PyMethodDef definition;

  static void replace(PyObject* module, const char* name, int convention) {
    const Owned<> object(module != nullptr ? PyObject_GetAttrString(module, name) : nullptr);
    PyErr_Clear();
    if (!object || !PyCFunction_CheckExact(object.get())) return;
    PyMethodDef*& used = reinterpret_cast<PyCFunctionObject*>(object.get())->m_ml;
    if (used->ml_flags != convention) return;
    using Untyped = void (*)();
    definition = *used;
    real = reinterpret_cast<decltype(Replacement)>(reinterpret_cast<Untyped>(definition.ml_meth));
    definition.ml_meth = reinterpret_cast<PyCFunction>(reinterpret_cast<Untyped>(Replacement));
    used = &definition;
  }
};

}  // namespace segvcatch
