"""The names by which users know NumPy's and torch's native functions."""

from __future__ import annotations

import re

from segvcatch.stack.calls import Call
from segvcatch.stack.owners import installed_name

# NumPy's C functions are array_NAME whether they are functions, methods or operators. torch's are alike.
_NUMPY_FUNCTIONS = (
    r"zeros|empty|empty_like|array|as(any|contiguous|fortran)?array|arange|concatenate|where|from(iter|file|string)"
)
_NUMPY_METHODS = r"astype|copy|flatten|ravel|repeat|reshape|resize|take"
_TORCH_FUNCTIONS = r"(empty|zeros|ones|full|rand|randn|randint)(_like)?|arange|linspace|eye|(as_)?tensor|cat|stack"
# The Python files whose public functions are all in NumPy's top level.
_NUMPY_FILES = (
    r"numpy/(_?core/(numeric|fromnumeric|function_base|shape_base)"
    r"|lib/_?(arraypad|arraysetops|function_base|npyio|shape_base|twodim_base)(_impl)?)\.py"
)


def public_name(call: Call) -> str | None:
    """Such as "numpy.zeros", for a native call or for a Python function of NumPy's."""
    if not call.frame.is_native:
        is_public = not call.function.startswith(("_", "<")) and call.frame.qualified_name in (None, call.function)
        is_numpys = re.fullmatch(_NUMPY_FILES, installed_name(call.frame.file or "") or "")
        return f"numpy.{call.function}" if is_public and is_numpys else None
    if call.frame.name_doubt or call.module is None:
        return None
    if call.module.filename.startswith("_multiarray_umath"):
        if match := re.fullmatch(rf"array_({_NUMPY_FUNCTIONS})", call.name):
            return f"numpy.{match[1]}"
        if match := re.fullmatch(rf"array_({_NUMPY_METHODS})", call.name):
            return f"numpy.ndarray.{match[1]}"
        return "a NumPy ufunc" if call.name.startswith("ufunc_") else None
    if match := re.fullmatch(r"torch::autograd::THPVariable_([a-z]\w*)", call.name):
        return f"torch.{match[1]}" if re.fullmatch(_TORCH_FUNCTIONS, match[1]) else f"torch's {match[1]}"
    return None
