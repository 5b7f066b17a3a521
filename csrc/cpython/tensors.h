// Reads torch's TensorImpl, which is no stable ABI. Its fields are found by what they hold, not by torch's version.
#pragma once

#include "cpython/arrays.h"

namespace segvcatch::cpython {

bool read_tensor(Object tensor, Array& array);

}  // namespace segvcatch::cpython
