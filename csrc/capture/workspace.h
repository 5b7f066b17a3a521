// The memory that one capture works in. Zeroed memory is a valid workspace, and costs a page only where it is used.
#pragma once

#include "capture/environment.h"
#include "capture/fault.h"
#include "capture/hunted_block.h"
#include "capture/names.h"
#include "capture/threads/stack.h"
#include "capture/threads/stopping.h"
#include "dump/file.h"
#include "dump/json.h"

namespace segvcatch {

// The Python files that the stacks name.
struct Sources {
  List<View, 1024> paths;
  Pool<1 << 18> text;

  void clear() {
    paths.clear();
    text.clear();
  }
};

struct Workspace {
  StoppedThreads threads;
  Environment environment;
  Fault fault;  // of a crash
  Hunted hunted;
  Stack event_stack;  // of the thread that the event is about
  View event_stopped_by;
  Stack other_stack;       // of each other thread in turn
  List<pid_t, 3> callers;  // the threads that may have given the crashing code its input
  Names names;
  Sources sources;
  Json json;
  DumpFile file;
  size_t folder_index;  // of the folder in use; the dump folder is 0
  char id[33];
  char path[kMaxPath];  // empty unless the dump was saved

  bool is_saved() const { return path[0] != '\0'; }
};

}  // namespace segvcatch
