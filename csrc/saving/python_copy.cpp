#include "saving/python_copy.h"

#include <Python.h>

#include "cpython/gil.h"
#include "saving/copy.h"
#include "saving/fresh_heap.h"

namespace segvcatch::python_copy {
namespace {

void* gil;

// A thread may have stopped within Python's own allocator. A free-threaded build cannot do without its own.
void use_fresh_heap() {
#ifndef Py_GIL_DISABLED
  PyMemAllocatorEx fresh = {
      nullptr,
      [](void* /*context*/, size_t size) { return fresh_heap::allocate(size); },
      [](void* /*context*/, size_t count, size_t size) { return fresh_heap::allocate_zeroed(count, size); },
      [](void* /*context*/, void* block, size_t size) { return fresh_heap::resize(block, size); },
      [](void* /*context*/, void* block) { fresh_heap::release(block); },
  };
  for (const auto domain : {PYMEM_DOMAIN_RAW, PYMEM_DOMAIN_MEM, PYMEM_DOMAIN_OBJ}) PyMem_SetAllocator(domain, &fresh);
#endif
}

// A free-threaded build stops all attached threads for many things, and would wait for those that are gone.
void detach_other_threads() {
#ifdef Py_GIL_DISABLED
  PyThreadState* thread = PyInterpreterState_ThreadHead(PyInterpreterState_Main());
  for (; thread != nullptr; thread = PyThreadState_Next(thread)) thread->state = 0;
#endif
}

PyObject* or_none(cpython::Object object) { return object != 0 ? reinterpret_cast<PyObject*>(object) : Py_None; }

// The copy ends soon, so no reference is given back.
PyObject* describe(const cpython::Call& call) {
  if (call.callable == 0) return Py_None;
  PyObject* arguments = PyList_New(0);
  for (const cpython::Object argument : call.arguments) PyList_Append(arguments, or_none(argument));
  return Py_BuildValue("OOOOO", or_none(call.callable), arguments, or_none(call.keywords), or_none(call.more_arguments),
                       or_none(call.more_keywords));
}

// Not PyOS_AfterFork_Child: it frees the other threads' frames, and runs the program's own functions.
void call_python(const saving::Request& request) {
  use_fresh_heap();
  if (gil != nullptr) segvcatch_reset_gil(gil);
  detach_other_threads();
  PyGILState_Ensure();
  PyObject_CallMethod(PyImport_ImportModule("gc"), "disable", nullptr);
  PySys_SetObject("dont_write_bytecode", Py_True);
  PyObject* frames = PyList_New(0);
  for (const uint64_t thread : request.threads) {
    PyFrameObject* frame = PyThreadState_GetFrame(reinterpret_cast<PyThreadState*>(thread));
    if (frame != nullptr) PyList_Append(frames, reinterpret_cast<PyObject*>(frame));
  }
  if (PyObject* module = PyImport_ImportModule("segvcatch.calls.saving")) {
    PyObject_CallMethod(module, "save_after_crash", "iKOO", request.file,
                        static_cast<unsigned long long>(request.most_bytes), frames, describe(request.call));
  }
}

}  // namespace

void install() {
  if (saving::call_python != nullptr || PyInterpreterState_Get() != PyInterpreterState_Main()) return;
  gil = segvcatch_find_gil();
  saving::call_python = call_python;
}

}  // namespace segvcatch::python_copy
