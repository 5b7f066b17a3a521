// Which of libc's functions are hooked. Not for a signal handler.
#pragma once

namespace segvcatch::hooks {

// Finds libc's own functions. Call it before anything else in arm/.
void resolve();

// Returns false, having changed nothing, if libc cannot be hooked.
bool install();
void remove();

}  // namespace segvcatch::hooks
