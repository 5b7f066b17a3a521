// asyncio's tasks, and the frames of their coroutines, which are on no thread's stack while they are suspended.
#pragma once

#include "cpython/frames.h"

namespace segvcatch::cpython {

using AsyncTasks = List<Object, 8192>;
using AwaitingFrames = List<Frame, 32>;

// Some may be done, or belong to another thread's event loop.
void find_tasks(uint64_t thread_state, AsyncTasks& tasks);

Object event_loop_of(Object task);
// Whether anything is to be called when it is done, as for one that is awaited.
bool has_callbacks(Object task);
// The task's own coroutine comes first, then what that awaits. A task that is running or done has none.
void read_awaiting_frames(Object task, AwaitingFrames& frames);

}  // namespace segvcatch::cpython
