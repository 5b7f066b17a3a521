// Which of libc's functions are hooked. Not for a signal handler.
#pragma once

namespace segvcatch::hooks {

// What is called as the process ends or becomes another program. All may be called in a signal handler or a vfork
// child.
struct Callbacks {
  void (*before_exit)(int status);
  void (*before_exec)();
  void (*after_failed_exec)();
};

// Finds libc's own functions. Call it before anything else in hooks/.
void resolve(const Callbacks& callbacks);

// Returns false, having changed nothing, if libc cannot be hooked. Only a watched process needs `with_exec`.
bool install(bool with_exec);
void remove();

}  // namespace segvcatch::hooks
