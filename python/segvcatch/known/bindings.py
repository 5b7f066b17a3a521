"""The libraries that bind native functions to Python."""

# By the start of their names, the functions that only pass a call from Python on to the function that they bind.
BINDING_FUNCTIONS = (
    *("pybind11::cpp_function", "pybind11::detail::", "pybind11::class_", "pybind11::object_api", "pybind11_"),
    *("nanobind::detail::", "boost::python::", "boost::detail::function::", "pyo3::impl_::"),
    *("SWIG_", "SwigPy", "_wrap_"),
)
