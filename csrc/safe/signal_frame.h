// Runs a handler on the stack that the signal interrupted, although the kernel delivered it on the alternate one.
//
// Calling it there would not do: a second signal would start at the top of the alternate stack again, and overwrite
// the first one's frame. So the kernel's frame is moved to where it would have been, and the handler returns from that.
#pragma once

#include "safe/signals.h"

namespace segvcatch::signal_frame {

// Returns what to install, with SA_ONSTACK and SA_SIGINFO, in place of `handler`. There is one for the process.
// After a stack overflow there is no room for the frame, and `handler` runs on the alternate stack.
signals::Handler on_interrupted_stack(signals::Handler handler);

}  // namespace segvcatch::signal_frame
