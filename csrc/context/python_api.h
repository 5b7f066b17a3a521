// set_context, context and breadcrumb. A job calls them at every step, so they are written against Python's C API:
// pybind11's handling of keyword arguments alone would take longer than they do.
#pragma once

#include <Python.h>

namespace segvcatch::context {

// Returns false with a Python exception set if it fails.
bool add_to_module(PyObject* module);

}  // namespace segvcatch::context
