// Which of libc's functions are hooked. Not for a signal handler.
#pragma once

namespace segvcatch::hooks {

// All may be called in a signal handler or a vfork child.
struct Callbacks {
  // As the process ends or becomes another program.
  void (*before_exit)(int status);
  void (*before_exec)();
  void (*after_failed_exec)();
  // Around a change of the calling thread's ids, capabilities or namespaces. The second runs if the first gave true.
  bool (*before_thread_change)();
  void (*after_thread_change)();
};

// Finds libc's own functions. Call it before anything else in hooks/.
void resolve(const Callbacks& callbacks);

// Returns false, having changed nothing, if libc cannot be hooked. Only a watched process gets the last four callbacks.
bool install(bool is_watched);
void remove();

}  // namespace segvcatch::hooks
