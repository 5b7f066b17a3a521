// Counts blocks for this process's dump, and adds them to a file that `segvcatch hunt` reads when the job ends.
#pragma once

#include "hunt/ledger.h"

namespace segvcatch::hunt::counts {

void start(const char* path);
void add(Count count, uint64_t amount = 1);
// `add` does this often enough that little is lost when the process is killed.
void share();
void after_fork();

}  // namespace segvcatch::hunt::counts
