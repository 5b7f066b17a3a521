// The state of the interpreters, and their thread states.
#pragma once

#include <sys/types.h>

#include "cpython/objects.h"

namespace segvcatch::cpython {

// Checks the layout against the running interpreter. If it returns false, no Python frame is read. It needs the
// GIL, and is not for a signal handler.
bool attach();

bool is_attached();
// Whether `instruction` lies in _PyEval_EvalFrameDefault, on a version where frames are matched by counting.
bool is_counted_evaluator(uint64_t instruction);

View run_state();  // "running", "finalizing" or "finalized"; empty if unknown

struct ThreadState {
  pid_t thread;
  size_t order;
  uint64_t address;
  uint64_t pthread;
  bool holds_gil;
  // From its threading.Thread, if it has one.
  Object name;
  bool is_daemon;
};

struct ThreadStates {
  const ThreadState* first;
  const ThreadState* last;

  const ThreadState* begin() const { return first; }
  const ThreadState* end() const { return last; }
};

void load_thread_states();
void load_thread_objects();  // then fills in what their Thread objects say
// Changes when a thread gets a state, and is far cheaper than loading them all.
uint64_t newest_states_mark();
pid_t thread_id_of(uint64_t pthread);
ThreadStates all_states();
// A thread has one for each interpreter that it has entered. The newest interpreter's comes first.
ThreadStates states_of(pid_t thread);

}  // namespace segvcatch::cpython
