#include "watch/python_exceptions.h"

#include <Python.h>
#include <frameobject.h>
#include <ucontext.h>

#include <utility>

#include "safe/memory.h"
#include "safe/sys.h"
#include "sampling/status.h"
#include "watch/watcher.h"

namespace segvcatch::python_hooks {
namespace {

// A child process's exception gets no further than one of these, which prints it and exits.
constexpr std::pair<const char*, const char*> kOutermostFunctions[] = {
    {"_bootstrap", "/multiprocessing/process.py"},
    {"_wrap", "/torch/multiprocessing/spawn.py"},
};

pid_t failed_process;
snapshot::Result result = {};

// Takes over a new reference to a string, or clears the error that came instead of one.
void add_and_release(PyObject* string, Text& text) {
  PyObject* bytes = string != nullptr ? PyUnicode_AsEncodedString(string, "utf-8", "backslashreplace") : nullptr;
  if (bytes != nullptr) text.add(View(PyBytes_AS_STRING(bytes), PyBytes_GET_SIZE(bytes)));
  PyErr_Clear();
  Py_XDECREF(bytes);
  Py_XDECREF(string);
}

void dump(PyObject* exception) {
  const pid_t pid = sys::pid();
  if (!watch::status.is_watching(pid) || sys::tid() != pid || PyExceptionInstance_Check(exception) == 0) return;
  // Python then kills itself with SIGINT, and runs none of libc's exit functions.
  if (PyErr_GivenExceptionMatches(exception, PyExc_KeyboardInterrupt) != 0) Py_AtExit([] { watcher::finish(false); });
  const bool is_failure = PyErr_GivenExceptionMatches(exception, PyExc_KeyboardInterrupt) == 0 &&
                          PyErr_GivenExceptionMatches(exception, PyExc_SystemExit) == 0;
  if (std::exchange(failed_process, pid) == pid || !is_failure) return;
  TextBuffer<kMaxPath> message;
  add_and_release(PyObject_Str(exception), message);
  ucontext_t context = {};
  getcontext(&context);
  Event event = {};
  event.kind = EventKind::kException;
  event.context = memory::address_of(&context);
  event.exception = memory::address_of(exception);
  event.exception_message = message.view();
  const snapshot::SigtermBlocked blocked;  // until the dump is on its way to the reporter
  snapshot::take(event, settings::current().timeout, result);
  watcher::report_soon(result);
}

// Libraries print an exception through the same hook and go on, and so does the prompt.
void before_excepthook(PyObject* exception) {
  if (PyEval_GetFrame() == nullptr && PySys_GetObject("ps1") == nullptr) dump(exception);
}

bool is_outermost(PyFrameObject* frame) {
  PyCodeObject* code = PyFrame_GetCode(frame);
  bool found = false;
  for (const auto& [function, file_ending] : kOutermostFunctions) {
    if (PyUnicode_CompareWithASCIIString(code->co_name, function) != 0) continue;
    Path file;
    Py_INCREF(code->co_filename);
    add_and_release(code->co_filename, file);
    found |= ends_with(file.view(), file_ending);
  }
  Py_DECREF(code);
  return found;
}

// The traceback module reads the first entry's frame, which is the one that caught the exception.
void before_reading_traceback(PyObject* traceback) {
  if (!is_outermost(reinterpret_cast<PyTracebackObject*>(traceback)->tb_frame)) return;
  PyObject* handled[3] = {};  // its type, itself and its traceback
  PyErr_GetExcInfo(&handled[0], &handled[1], &handled[2]);
  if (handled[1] != nullptr && handled[2] == traceback) dump(handled[1]);
  for (PyObject* object : handled) Py_XDECREF(object);
}

int on_audit_event(const char* name, PyObject* arguments, void* /*unused*/) {
  if (name[0] == 's' && View(name) == "sys.excepthook" && PyTuple_GET_SIZE(arguments) == 4) {
    before_excepthook(PyTuple_GET_ITEM(arguments, 2));
  } else if (name[0] == 'o' && View(name) == "object.__getattr__" && PyTuple_GET_SIZE(arguments) == 2) {
    if (PyObject* object = PyTuple_GET_ITEM(arguments, 0); PyTraceBack_Check(object)) before_reading_traceback(object);
  }
  return 0;
}

}  // namespace

void install() {
  static std::atomic<bool> is_installed;
  // Another audit hook may forbid it.
  if (!is_installed.exchange(true) && PySys_AddAuditHook(on_audit_event, nullptr) != 0) PyErr_Clear();
}

}  // namespace segvcatch::python_hooks
