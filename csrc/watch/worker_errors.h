// Notes, in a DataLoader worker, what its parent needs to know of an exception. See cpython/worker_note.h.
// It is a part of python_endings.cpp, and needs the GIL.
#pragma once

#include <Python.h>
#include <frameobject.h>
#include <pthread.h>

#include "context/store.h"
#include "cpython/exceptions.h"
#include "cpython/sample_index.h"
#include "cpython/worker_note.h"
#include "safe/settings.h"
#include "sampling/status.h"
#include "watch/builtins.h"
#include "watch/readers.h"

namespace segvcatch::worker_errors {

using cpython::Object;

inline PyObject* to_string(View text) {
  return PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape");
}

inline PyObject* to_object(const context::Entry& entry) {
  const context::Value& value = entry.value;
  switch (value.kind) {
    case context::Kind::kWhole: return PyLong_FromLongLong(value.whole);
    case context::Kind::kBool: return to_string(value.whole != 0 ? "True" : "False");
    case context::Kind::kReal: return to_string(TextBuffer<32>().real(value.real).view());
    case context::Kind::kNone: return to_string("None");
    default: return to_string(entry.text.view());
  }
}

inline void append(PyObject* list, PyObject* item) {
  if (const Owned<> owned(item); owned) PyList_Append(list, item);
}

// What takes safe reads. No object is made meanwhile, since that could run the program's finalizers.
struct Note {
  TextBuffer<256> type;
  Path message;
  TextBuffer<1024> sample_index;
  List<context::Entry, 16> entries;

  void read(Object exception) {
    cpython::add_type_name(cpython::type_of(exception), type);
    cpython::add_exception_message(exception, message);
    Kept<cpython::TracebackEntry> traceback;
    Kept<cpython::Frame> frames;
    traceback.clear();
    frames.clear();
    cpython::walk_traceback(exception, traceback);
    context::forget_restored();
    for (size_t i = traceback.size(); i > 0; --i) {
      const cpython::TracebackEntry& entry = traceback[i - 1];
      context::restore_unwound({entry.address, entry.frame_object, entry.instruction});
      frames.add(entry.frame());
    }
    const LocalsMode mode = settings::current().locals;
    if (mode == LocalsMode::kNone || !cpython::add_sample_index(frames, mode == LocalsMode::kValues, sample_index))
      sample_index.clear();
    const auto add = [](const context::Entry& entry, void* note) {
      if (!entry.is_inherited) static_cast<Note*>(note)->entries.add(entry);
    };
    context::for_each_entry(pthread_self(), true, add, this);
    context::forget_restored();
  }
};

inline Owned<> list_frames(PyObject* traceback) {
  Owned<> frames(PyList_New(0));
  for (auto* entry = reinterpret_cast<PyTracebackObject*>(traceback); frames && entry != nullptr;
       entry = entry->tb_next) {
    const Owned<PyCodeObject> code(PyFrame_GetCode(entry->tb_frame));
    PyObject* line = PyObject_GetAttrString(reinterpret_cast<PyObject*>(entry), "tb_lineno");
    append(frames.get(), Py_BuildValue("(OON)", code->co_name, code->co_filename, line));
  }
  if (frames) PyList_Reverse(frames.get());
  return frames;
}

inline Owned<> make_note(PyObject* exception, PyObject* traceback) {
  Note note;
  note.entries.clear();
  if (!with_readers([&] { note.read(memory::address_of(exception)); })) return nullptr;
  const Owned<> frames = list_frames(traceback);
  const Owned<> pairs(PyList_New(0));
  if (!frames || !pairs) return nullptr;
  for (const context::Entry& entry : note.entries)
    append(pairs.get(), Py_BuildValue("(NN)", to_string(entry.key.view()), to_object(entry)));
  return Owned<>(Py_BuildValue("(iNNNOO)", sys::pid(), to_string(note.type.view()), to_string(note.message.view()),
                               to_string(note.sample_index.view()), frames.get(), pairs.get()));
}

// For a call that asks which exception is being handled. It does nothing unless that is torch wrapping a worker's.
inline void note_if_wrapped(PyObject* exception, PyObject* traceback) {
  if (traceback == nullptr || !PyTraceBack_Check(traceback)) return;
  if (!runs_function(reinterpret_cast<PyTracebackObject*>(traceback)->tb_frame, "_worker_loop")) return;
  PyFrameObject* caller = PyEval_GetFrame();
  if (!runs_function(caller, "__init__") || !watch::status.is_watching(sys::pid())) return;
  const ErrorKept kept;
  const Owned<> locals(PyObject_GetAttrString(reinterpret_cast<PyObject*>(caller), "f_locals"));
  const Owned<> wrapper(locals ? PyMapping_GetItemString(locals.get(), "self") : nullptr);
  if (!wrapper || View(Py_TYPE(wrapper.get())->tp_name) != "ExceptionWrapper") return;
  if (const Owned<> note = make_note(exception, traceback))
    PyObject_SetAttrString(wrapper.get(), cpython::WorkerNote::kAttribute, note.get());
}

}  // namespace segvcatch::worker_errors
