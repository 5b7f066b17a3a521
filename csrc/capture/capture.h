// Captures a process whose threads are stopped into a dump file. It knows nothing of what follows the event, and can
// run again. The readers below it (safe/memory.h, safe/maps.h, unwind/, cpython/) describe the one address space and
// keep their tables statically, so only one capture may run at a time.
#pragma once

#include "capture/collector.h"
#include "capture/workspace.h"
#include "safe/settings.h"
#include "safe/sys.h"

namespace segvcatch {

struct Capture {
  const Event& event;
  const Settings& settings;
  const Budget budget;
  Workspace& workspace;
  // The dump goes to its file whenever this is full, and so may need no file until the threads run again.
  const Buffer buffer;
  const size_t thread_bytes;  // the most that the other threads may take of the dump
  const bool resumes_threads;

  // These change from one attempt to the next.
  bool in_collector = true;
  bool avoids_vm_read = false;
  bool avoids_files = false;
  size_t first_folder = 0;
  bool tries_recorder = false;

  // Reads the memory map, the modules, the environment and the event's stack. It does not touch the dump folder.
  void survey();
  // Tries the recorder if it is to, then the dump folder, then each spare one. Sets the workspace's `path` if one took
  // the dump.
  void write_dump();

  // In place of `write_dump`, for a capture from outside.
  void write_dump_to(Json::Write* write, void* destination, View id);
  // Reads what the dump will need of Python's frames and objects, and unwinds nothing.
  void touch_python_state();

  // In place of `survey` and `write_dump`, with no thread stopped: these render a part of a dump into the workspace's
  // JSON, which has been started. The safe reader is open, and the environment is loaded.
  void write_identity();
  void write_state();

  uint64_t event_pthread() const;

  // After a collector died or hung: steers the next attempt clear of the cause. Returns whether that was a file
  // system, which only another collector can safely go near.
  bool learn_from_failure(const Collector::Result& result);
};

}  // namespace segvcatch
