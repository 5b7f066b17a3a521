#include "arming/python_fork.h"

#include <Python.h>

#include "arming/arming.h"
#include "safe/clock.h"
#include "watch/watcher.h"

namespace segvcatch::python_fork {
namespace {

void start_watcher() {
  if (arming::is_watched()) watcher::start();
}

#if PY_VERSION_HEX >= 0x030d0000 && PY_VERSION_HEX < 0x030f0000
// Compiled code may fork and then call Python for good, which looks like a hook that never returns.
constexpr Microseconds kTimeForHooks = 200 * kMillisecond;
Deadline end_of_hooks;

bool counts_threads_late() { return Py_Version < 0x030d0a00 || Py_Version >> 8 == 0x030e00; }

bool is_called_from(const void* caller) {
  PyFrameObject* frame = PyEval_GetFrame();
  while (frame != nullptr) {
    frame = PyFrame_GetBack(frame);
    Py_XDECREF(frame);  // a running frame stays alive
    if (frame == caller) return true;
  }
  return false;
}

// Python runs it at its next chance, which may be inside another hook.
int start_after_hooks(void* forking_frame) {
  const bool must_wait = end_of_hooks.left() != 0 && is_called_from(forking_frame);
  if (!must_wait || Py_AddPendingCall(start_after_hooks, forking_frame) != 0) start_watcher();
  return 0;
}

bool start_later() {
  if (!counts_threads_late() || !watcher::has_stepped_aside()) return false;
  end_of_hooks = Deadline::after(kTimeForHooks);
  PyFrameObject* frame = PyEval_GetFrame();
  return frame != nullptr && Py_AddPendingCall(start_after_hooks, frame) == 0;
}
#else
bool start_later() { return false; }
#endif

}  // namespace

void in_child() { start_watcher(); }

void in_parent() {
  if (!start_later()) start_watcher();
}

}  // namespace segvcatch::python_fork
