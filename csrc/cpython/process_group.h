// The rank that torch.distributed has given this process. It need not be in any variable: a program can pass it to
// init_process_group, as mp.spawn's children and Lightning's do.
#pragma once

#include "safe/settings.h"

namespace segvcatch::cpython {

// Unknown unless there is a default group of more than one rank.
Rank torch_rank();

}  // namespace segvcatch::cpython
