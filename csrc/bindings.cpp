// The extension module. It only configures: nothing here runs on the crash path.
#include <Python.h>

// pybind11 makes sure of the GIL with these two, which deadlock in a subinterpreter before Python 3.12. It is only
// ever entered from Python, so it has the GIL already.
#define PyGILState_Ensure() PyGILState_LOCKED
#define PyGILState_Release(state) static_cast<void>(state)

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <mutex>

#include "arm/actions.h"
#include "arm/arming.h"
#include "arm/config.h"
#include "context/python_api.h"
#include "cpython/interpreter.h"
#include "safe/signals.h"

namespace py = pybind11;

namespace segvcatch {
namespace {

using Strings = std::vector<std::string>;

// Subinterpreters and free threads may call at once. No Python code runs while it is held.
std::mutex settings_mutex;

template <size_t Capacity>
void fill(Pool<Capacity>& pool, const Strings& strings) {
  pool.clear();
  for (const std::string& string : strings) pool.keep(string);
}

Strings prepare(const Strings& libunwind, const Strings& facts, const Strings& interpreters, const Strings& reporter) {
  Strings problems;
  if (!cpython::attach()) {
    problems.emplace_back(
        "this Python is not laid out like the one it was built for, so dumps will lack Python frames");
  }
  const std::lock_guard lock(settings_mutex);
  config.facts.clear();
  size_t next = 0;
  for (View* fact :
       {&config.version, &config.python_version, &config.executable, &config.prefix, &config.base_prefix}) {
    *fact = config.facts.keep(facts.at(next++));
  }
  fill(config.interpreters, interpreters);
  fill(config.reporter_arguments, reporter);
  if (std::string problem = arming::prepare(libunwind); !problem.empty()) problems.push_back(std::move(problem));
  return problems;
}

void enable(const Strings& folders, const Strings& variables, double timeout, size_t stack_bytes, int locals,
            bool report, bool uploads, bool hooks) {
  const std::lock_guard lock(settings_mutex);
  fill(config.folders, folders);
  fill(config.settings, variables);
  config.timeout = static_cast<Microseconds>(timeout * kSecond);
  config.stack_bytes = stack_bytes;
  config.locals = static_cast<LocalsMode>(locals);
  config.report = report;
  config.uploads = uploads;
  arming::enable(hooks);
}

void disable() {
  const std::lock_guard lock(settings_mutex);
  arming::disable();
}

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
  module.def("enable", enable);
  module.def("disable", disable);
  module.def("is_enabled", arming::is_enabled);
  module.def("report_to", arming::report_to);
  module.def("signals_taken_by_others", signals_taken_by_others);
  if (!context::add_to_module(module.ptr())) throw py::error_already_set();
}
