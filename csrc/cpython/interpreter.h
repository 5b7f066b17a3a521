// The state of the interpreters, and their thread states.
#pragma once

#include <sys/types.h>

#include "cpython/objects.h"
#include "safe/arch.h"

namespace segvcatch::cpython {

// Checks the layout against the running interpreter. If it returns false, no Python frame is read. It needs the
// GIL, and is not for a signal handler.
bool attach();

// What `attach` finds beside the layout and the runtime.
struct Attachment {
  bool is_made;
  uint64_t evaluator_size;  // only where frames are matched by counting
  uint64_t thread_id_offset;
};
inline Attachment attachment;

// A thread state names its thread by pthread_t, which points to libc's record of it. The kernel's id is in there.
template <typename HoldsId>
bool find_thread_id_offset(HoldsId holds_id) {
  constexpr uint64_t kRecordBytes = 1024;
  attachment.thread_id_offset = arch::kThreadIdOffset;
  for (uint64_t at = 0; !holds_id(attachment.thread_id_offset); at += sizeof(pid_t)) {
    if (at == kRecordBytes) return false;
    attachment.thread_id_offset = at;
  }
  return true;
}

inline bool is_attached() { return attachment.is_made; }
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
