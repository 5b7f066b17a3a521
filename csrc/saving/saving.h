// Saves the failing call beside the dump. The work needs Python, so a copy of the process does it, which may be lost.
// This part is on the crash path: it only forks that copy, and waits for it.
#pragma once

#include "capture/capture.h"

namespace segvcatch::saving {

// For after the dump is written, while the threads are stopped. The file's header says what was saved or why not, and
// so does a soft error of the stage "inputs".
void save_call(const Capture& capture);

}  // namespace segvcatch::saving
