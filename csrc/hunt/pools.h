// Stands in front of the allocators that keep freed blocks to themselves: Python's and NumPy's.
#pragma once

#include "hunt/api.h"

namespace segvcatch::hunt::pools {

void wrap_python(PythonAllocator& allocator, bool is_for_objects);
void wrap_numpy(NumpyAllocator& allocator);

}  // namespace segvcatch::hunt::pools
