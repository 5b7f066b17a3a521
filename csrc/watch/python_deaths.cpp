#include "watch/python_deaths.h"

#include <Python.h>
#include <frameobject.h>

#include <utility>

#include "cpython/coroutines.h"
#include "cpython/locals.h"
#include "safe/sys.h"
#include "sampling/deaths.h"
#include "sampling/status.h"
#include "watch/builtins.h"
#include "watch/readers.h"

namespace segvcatch::python_deaths {
namespace {

using memory::address_of;

bool is_watched() { return watch::status.is_watching(sys::pid()); }

void note(watch::Deaths& deaths, View kind, cpython::Object name, cpython::Failure failure) {
  watch::Death& death = deaths.add();
  death.read(kind, name, failure);
  death.time = clock::now();
  death.process = sys::pid();
}

PyFrameObject* catcher_of(PyObject* traceback) {
  const bool is_traceback = traceback != nullptr && PyTraceBack_Check(traceback);
  return is_traceback ? reinterpret_cast<PyTracebackObject*>(traceback)->tb_frame : nullptr;
}

// It imports nothing.
PyTypeObject* find_class(const char* module_name, const char* name) {
  PyObject* module = PyDict_GetItemString(PyImport_GetModuleDict(), module_name);
  PyObject* found =
      module != nullptr && PyModule_Check(module) ? PyDict_GetItemString(PyModule_GetDict(module), name) : nullptr;
  return found != nullptr && PyType_Check(found) ? reinterpret_cast<PyTypeObject*>(found) : nullptr;
}

// threading asks for the exception before it calls its excepthook, whoever's that is. The thread that feeds a queue of
// multiprocessing asks as it prints one, and then drops the item.
void before_exception_is_asked_for() {
  PyObject* handled[3] = {};  // its type, itself and its traceback
  PyErr_GetExcInfo(&handled[0], &handled[1], &handled[2]);
  PyFrameObject* catcher = catcher_of(handled[2]);
  const bool ends_thread =
      runs_function(catcher, "_bootstrap_inner") && runs_function(PyEval_GetFrame(), "invoke_excepthook");
  const bool drops_item = runs_function(catcher, "_feed") && runs_function(PyEval_GetFrame(), "print_exc");
  if ((ends_thread || drops_item) && is_watched()) {
    with_readers([&] {
      const cpython::Failure failure = {address_of(handled[1]), address_of(handled[2])};
      const cpython::Object self = cpython::local_in_slot(cpython::traceback_entry(failure.traceback).frame(), 0).value;
      note(watch::thread_deaths, ends_thread ? "thread" : "item", cpython::attribute_of(self, "_name"), failure);
    });
  }
  for (PyObject* object : handled) Py_XDECREF(object);
}

template <int Tag>
PyObject* on_exception_query(PyObject* module, PyObject* nothing) {
  before_exception_is_asked_for();
  return Builtin<on_exception_query<Tag>>::real(module, nothing);
}

std::atomic<destructor> real_finalize_task;
std::atomic<const PyGetSetDef*> is_unretrieved;  // Task._log_traceback, called without the cost of finding it

void finalize_task(PyObject* task) {
  const PyGetSetDef* getter = is_unretrieved;
  if (const ErrorKept kept; Owned<>(getter->get(task, getter->closure)).get() == Py_True && is_watched()) {
    with_readers([task = address_of(task)] {
      note(watch::task_deaths, "task", cpython::name_of_task(task), cpython::failure_of(task));
    });
  }
  real_finalize_task.load()(task);
}

// An event loop asks this as it starts, and so asyncio need not be imported for the hook.
PyObject* on_get_asyncgen_hooks(PyObject* module, PyObject* nothing) {
  if (PyTypeObject* type = find_class("_asyncio", "Task")) {
    const destructor own = type->tp_finalize;
    const destructor known = real_finalize_task;
    const Owned<> flag(
        own != finalize_task ? PyObject_GetAttrString(reinterpret_cast<PyObject*>(type), "_log_traceback") : nullptr);
    PyErr_Clear();
    // nest_asyncio and the like put other classes there, which this must leave alone.
    if (flag && Py_IS_TYPE(flag.get(), &PyGetSetDescr_Type) && View(type->tp_name) == "_asyncio.Task" &&
        own != nullptr && (known == nullptr || known == own)) {
      is_unretrieved = reinterpret_cast<PyGetSetDescrObject*>(flag.get())->d_getset;
      real_finalize_task = own;
      type->tp_finalize = finalize_task;
    }
  }
  return Builtin<on_get_asyncgen_hooks>::real(module, nothing);
}

// A pool's future drops an exception that nobody has asked for without a word. One that `result` has raised again has
// more frames than those from the pool's `run` inwards.
void finalize_future(PyObject* future) {
  const ErrorKept kept;
  const Owned<> exception(PyObject_GetAttrString(future, "_exception"));
  const bool has_failed = exception && PyExceptionInstance_Check(exception.get()) != 0;
  const Owned<> traceback(has_failed ? PyException_GetTraceback(exception.get()) : nullptr);
  if (!runs_function(catcher_of(traceback.get()), "run") || !is_watched()) return;
  const cpython::Failure failure = {address_of(exception.get()), address_of(traceback.get())};
  with_readers([&] { note(watch::task_deaths, "future", 0, failure); });
}

void hook_futures() {
  PyTypeObject* type = find_class("concurrent.futures._base", "Future");
  if (type != nullptr && type->tp_finalize == nullptr) type->tp_finalize = finalize_future;
}

// concurrent.futures.thread calls this as it is imported.
PyObject* on_register_at_fork(PyObject* module, PyObject* const* arguments, Py_ssize_t count, PyObject* names) {
  hook_futures();
  return Builtin<on_register_at_fork>::real(module, arguments, count, names);
}

}  // namespace

void install() {
  static std::atomic<bool> is_installed;
  if (is_installed.exchange(true)) return;
  const Owned<> system(PyImport_ImportModule("sys"));
  Builtin<on_exception_query<0>>::replace(system.get(), "exc_info", METH_NOARGS);
  Builtin<on_exception_query<1>>::replace(system.get(), "exception", METH_NOARGS);
  Builtin<on_get_asyncgen_hooks>::replace(system.get(), "get_asyncgen_hooks", METH_NOARGS);
  const Owned<> posix(PyImport_ImportModule("posix"));
  Builtin<on_register_at_fork>::replace(posix.get(), "register_at_fork", METH_FASTCALL | METH_KEYWORDS);
  hook_futures();
}

}  // namespace segvcatch::python_deaths
