// Reads pyarrow's objects. Arrow's C++ classes are no stable ABI, so each is checked by its name and its neighbours.
#pragma once

#include "cpython/arrays.h"

namespace segvcatch::cpython {

bool read_arrow_array(Object object, Array& array);
bool read_arrow_chunks(Object object, Array& array);
bool read_arrow_table(Object object, Array& array);  // or a RecordBatch

}  // namespace segvcatch::cpython
