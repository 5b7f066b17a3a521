// A dump's file: private to its owner, and under its final name only once it is whole.
// It may be used in a signal handler. Results are 0 or -errno.
#pragma once

#include <sys/types.h>

#include "safe/clock.h"

namespace segvcatch {

class DumpFile {
 public:
  // Makes `folder` if need be. A spare folder lies where others can write, so it must prove to be ours alone.
  long create(View folder, bool is_spare, Microseconds time, pid_t pid, View id);
  long commit();
  void discard();
  // For a file that another task left behind.
  void remove_partial();

  int descriptor() const { return fd_; }
  View path() const { return path_; }
  bool is_busy() const { return busy_; }  // in a call to the file system

 private:
  long open(View folder, bool is_spare);

  // No initializers: see Pool.
  int fd_;
  bool busy_;
  char path_[kMaxPath];
  char partial_path_[kMaxPath];
};

}  // namespace segvcatch
