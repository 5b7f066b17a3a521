// A dump's file: private to its owner, and under its final name only once it is whole.
// It may be used in a signal handler. Results are 0 or -errno.
#pragma once

#include <sys/types.h>

#include "safe/clock.h"

namespace segvcatch {

class DumpFile {
 public:
  struct Folder {
    View path;
    bool is_spare;  // it lies where others can write, so it must prove to be ours alone
  };
  struct Name {
    Microseconds time;
    pid_t pid;
    View id;
  };

  // Touches no file. The first bytes make the folder and the file, and writing fails with ETIMEDOUT once the file
  // system has taken `time_limit` in all.
  void choose(Folder folder, Name name, Microseconds time_limit);
  // After `choose`: the bytes go to a file in memory instead, which `descriptor` then gives. It is never committed.
  void keep_in_memory() { is_in_memory_ = true; }
  int descriptor() const { return fd_; }
  static long append_to(void* file, View bytes);
  long commit();
  void discard();

  // For the file of a collector that is gone: the first deletes it, and the second leaves it alone.
  void remove_partial();
  void forget();

  View path() const { return path_; }
  View folder() const { return first(path(), path().rfind('/')); }
  bool is_busy() const { return busy_; }  // in a call to the file system
  Microseconds time_taken() const { return time_taken_; }

 private:
  template <typename Call>
  long timed(Call call);
  long create();
  long append(View bytes);
  long write_all(View bytes);
  long close();
  long remove(const char* path);
  long copy_to(const char* path);  // of the partial file

  // No initializers: see Pool.
  int fd_;
  bool is_spare_;
  bool is_in_memory_;
  bool exists_;
  bool busy_;
  Microseconds time_limit_;
  Microseconds time_taken_;
  char path_[kMaxPath];
  char partial_path_[kMaxPath];
  char copy_buffer_[32 << 10];
};

}  // namespace segvcatch
