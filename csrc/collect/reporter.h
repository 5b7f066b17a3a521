// Runs the reporter, a fresh interpreter that names the frames, prints the report and uploads the dump.
// docs/architecture.md describes what passes between the two.
#pragma once

#include "collect/crash.h"

namespace segvcatch::reporter {

// Returns when the reporter is gone. If it is late with the report but has an upload to make, it is left to run,
// and `print_instead` is called.
void run(const char* dump_path, const Budget& budget, void (*print_instead)());

}  // namespace segvcatch::reporter
