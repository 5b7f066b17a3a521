// Python's exceptions and their tracebacks.
#pragma once

#include "cpython/frames.h"

namespace segvcatch::cpython {

bool is_exception(Object object);
Object handled_exception(uint64_t thread_state);  // 0 if the thread is in no `except` or `finally` block

struct Link {
  Object exception;  // 0 if there is none
  View relation;     // "cause" or "context"
};
// The exception that a traceback would show before this one.
Link earlier_exception(Object exception);
// The members of an exception group, as a tuple; else 0.
Object members_of(Object exception);

// Close to what str() gives for a class that does not define its own.
void add_exception_message(Object exception, Text& message);

struct TracebackEntry {
  uint64_t address;
  Object frame_object;
  int instruction;  // in bytes. The frame has moved on since

  Frame frame() const;
  int64_t line() const;  // 0 if unknown
};

// Adds the entries, outermost first.
void walk_traceback(Object exception, Kept<TracebackEntry>& entries);

}  // namespace segvcatch::cpython
