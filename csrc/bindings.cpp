// The extension module. Nothing here runs on the crash path.
#include <Python.h>

// pybind11 makes sure of the GIL with these two, which deadlock in a subinterpreter before Python 3.12. It is only
// ever entered from Python, so it has the GIL already.
#define PyGILState_Ensure() PyGILState_LOCKED
#define PyGILState_Release(state) static_cast<void>(state)

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <ucontext.h>

#include <mutex>

#include "arming/arming.h"
#include "capture/election.h"
#include "context/python_api.h"
#include "cpython/interpreter.h"
#include "hooks/actions.h"
#include "safe/facts.h"
#include "safe/settings.h"
#include "safe/signals.h"
#include "saving/python_copy.h"
#include "snapshot/snapshot.h"
#include "watch/python_deaths.h"
#include "watch/python_endings.h"
#include "watch/sensor.h"

namespace py = pybind11;

namespace segvcatch {
namespace {

using Strings = std::vector<std::string>;
using Job = std::tuple<int64_t, int64_t, Strings>;  // the rank or -1, the world's size or 0, and the id if there is one

// Subinterpreters and free threads may call at once. No Python code runs while it is held.
std::mutex settings_mutex;

template <size_t Capacity>
void fill(Pool<Capacity>& pool, const Strings& strings) {
  pool.clear();
  for (const std::string& string : strings) pool.keep(string);
}

Strings prepare(const Strings& libunwind, const Strings& about, const Strings& interpreters, const Strings& reporter) {
  Strings problems;
  if (!cpython::attach()) {
    problems.emplace_back(
        "this Python is not laid out like the one it was built for, so dumps will lack Python frames");
  }
  const std::lock_guard lock(settings_mutex);
  if (!facts.version.empty()) return problems;  // by another interpreter
  size_t next = 0;
  for (View* fact : {&facts.version, &facts.python_version, &facts.executable, &facts.prefix, &facts.base_prefix}) {
    *fact = facts.text.keep(about.at(next++));
  }
  fill(facts.interpreters, interpreters);
  fill(facts.reporter_arguments, reporter);
  if (std::string problem = arming::prepare(libunwind); !problem.empty()) problems.push_back(std::move(problem));
  return problems;
}

void join_run(const std::string& run, const Strings& recorder) {
  const std::lock_guard lock(settings_mutex);
  if (facts.run.empty()) facts.run = facts.text.keep(run);
  if (facts.recorder_arguments.all().empty()) fill(facts.recorder_arguments, recorder);
}

void configure(const std::string& folder, const Strings& spare_folders, const Strings& variables, double timeout,
               size_t stack_bytes, uint64_t inputs, int locals, bool report, bool uploads, bool watch,
               double hang_seconds, const Job& job) {
  if (inputs != 0 && cpython::is_attached()) python_copy::install();
  const std::lock_guard lock(settings_mutex);
  election::wait_if_crashing();  // a second change would overwrite the copy that the crash is reading
  settings::change([&](Settings& settings) {
    fill(settings.folder, {folder});
    fill(settings.spare_folders, spare_folders);
    fill(settings.variables, variables);
    settings.timeout = static_cast<Microseconds>(timeout * kSecond);
    settings.stack_bytes = stack_bytes;
    settings.inputs = inputs;
    settings.locals = static_cast<LocalsMode>(locals);
    settings.report = report;
    settings.uploads = uploads;
    settings.watch = watch;
    settings.hang_time = static_cast<Microseconds>(hang_seconds * kSecond);
    settings.rank = {std::get<0>(job), std::get<1>(job)};
    fill(settings.job_id, std::get<2>(job));
  });
}

std::string enable(bool hooks) {
  if (settings::current().watch) {
    python_endings::install();
    python_deaths::install();
  }
  const std::lock_guard lock(settings_mutex);
  return arming::enable(hooks);
}

std::pair<py::bytes, py::bytes> take_snapshot() {
  ucontext_t context = {};
  getcontext(&context);
  Event event = {};
  event.kind = EventKind::kSnapshot;
  event.context = reinterpret_cast<uint64_t>(&context);
  snapshot::Result result;
  // Not pybind11's guard: Python may end this thread as it takes the GIL back, which must not happen in a destructor.
  PyThreadState* state = PyEval_SaveThread();
  snapshot::take(event, settings::current().timeout, snapshot::Destination::kFolder, result);
  PyEval_RestoreThread(state);
  return {result.path, result.problem};
}

void disable() {
  const std::lock_guard lock(settings_mutex);
  arming::disable();
}

// Not through pybind11: around a fork, each page that it touches must be copied.
PyObject* before_fork(PyObject* /*module*/, PyObject* /*unused*/) {
  if (PyDict_GetItemString(PyImport_GetModuleDict(), "torch.distributed") != nullptr) sensor::note_rank();
  arming::before_python_forks();
  Py_RETURN_NONE;
}
PyMethodDef fork_hooks[] = {{"before_fork", before_fork, METH_NOARGS, nullptr}, {}};

Strings signals_taken_by_others() {
  Strings names;
  for (const int signal : signals::kFatal) {
    if (!actions::is_ours(signal)) names.emplace_back(signals::name(signal));
  }
  return names;
}

}  // namespace
}  // namespace segvcatch

#ifdef PYBIND11_HAS_SUBINTERPRETER_SUPPORT
PYBIND11_MODULE(_native, module, py::mod_gil_not_used(), py::multiple_interpreters::per_interpreter_gil()) {
#else
PYBIND11_MODULE(_native, module, py::mod_gil_not_used()) {
#endif
  using namespace segvcatch;
  module.def("prepare", prepare);
  module.def("join_run", join_run);
  module.def("configure", configure);
  module.def("enable", enable);
  module.def("snapshot", take_snapshot);
  module.def("disable", disable);
  module.def("is_enabled", arming::is_enabled);
  module.def("report_to", arming::report_to);
  module.def("signals_taken_by_others", signals_taken_by_others);
  if (PyModule_AddFunctions(module.ptr(), fork_hooks) != 0 || !context::add_to_module(module.ptr()))
    throw py::error_already_set();
}
