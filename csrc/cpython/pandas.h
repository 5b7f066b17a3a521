// Reads pandas' objects by way of the NumPy and Arrow arrays that they keep their values in.
#pragma once

#include "cpython/arrays.h"

namespace segvcatch::cpython {

bool read_pandas_index(Object index, Array& array);
bool read_pandas_series(Object series, Array& array);
bool read_pandas_frame(Object frame, Array& array);

}  // namespace segvcatch::cpython
