// CPython's internal headers, for the C files that need them.
#pragma once

#define Py_BUILD_CORE_MODULE 1
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <opcode.h>
#include <structmember.h>

#define SINCE(minor) (PY_MINOR_VERSION >= (minor))

#if SINCE(11)
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_moduleobject.h>
#include <internal/pycore_object.h>
#endif
#if SINCE(14)
#include <internal/pycore_interpframe.h>
#endif
