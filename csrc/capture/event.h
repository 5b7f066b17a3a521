// Why a dump is taken. Like all of capture/, this is for the crash path: nothing here allocates, locks or throws.
#pragma once

#include <sys/types.h>

#include "safe/clock.h"

namespace segvcatch {

enum class EventKind : uint8_t { kCrash, kException, kTerminated, kHang, kSnapshot, kState };

// How a fatal signal reached our handler.
struct Delivery {
  int signal;
  uint64_t info;     // the address of its siginfo_t, which for a core is in our own memory
  int error_number;  // the thread's errno
  uint64_t handler_return;
  uint64_t handler_stack;
  // Otherwise another handler called ours, and `info` and the event's `context` may point at nonsense.
  bool by_kernel;
};

struct Termination {
  int signal;
  pid_t sender;
  uid_t sender_uid;
  bool has_handler;
};

struct Limit {
  View name;
  bool known;
  uint64_t soft;
  uint64_t hard;
};

struct Event {
  EventKind kind;
  // The address of a ucontext_t with the calling thread's registers. Without one, the event is the main thread's.
  uint64_t context;
  Delivery delivery;  // of a crash
  Termination termination;
  uint64_t exception;  // the Python object that nothing caught, and what str() makes of it
  View exception_message;
  View request;  // that a snapshot answers
  // Of the state in which a thread asks to exit: the call, and the text that it passed in place of a status.
  View exit_call;
  View exit_message;

  // The collector is another process, and cannot ask for these, nor look in /proc/self for the event's process.
  pid_t pid;
  pid_t thread;             // that the event is about
  pid_t caller;             // that waits for the capture, and so is not stopped; 0 if the capture is from outside
  uint64_t thread_pointer;  // the caller's, as is the next
  uint64_t pthread;
  pid_t parent_pid;
  pid_t pid_in_proc;  // differs from `pid` where /proc is another namespace's; 0 if there is no /proc
  Microseconds time;
  Microseconds began;  // on the clock of deadlines
  Limit limits[8];     // read before the capture lifts any

  // Fills in the second group of fields.
  void describe_calling_thread();
  void read_limits(pid_t process);  // 0 for this one

  bool is_crash() const { return kind == EventKind::kCrash; }
  bool is_state() const { return kind == EventKind::kState; }
  // The process dies of it, so its threads must not run again.
  bool is_last() const { return is_crash() || (kind == EventKind::kTerminated && !termination.has_handler); }
  View kind_name() const;
  // Whether /proc uses our numbers for processes and threads.
  bool has_own_proc() const { return pid_in_proc == pid; }
};

// How the time that an event may take is shared out.
struct Budget {
  Microseconds capture;
  Microseconds report;
  Deadline end;

  static Budget of(const Event& event, Microseconds timeout);
};

}  // namespace segvcatch
