// The record: a small dump that the watcher keeps up to date, since SIGKILL leaves no time to write one.
#pragma once

#include <atomic>

#include "capture/capture.h"

namespace segvcatch {

class Record {
 public:
  // For a new process. It leaves the file of any other alone.
  void start();
  // Renders it in memory. Needs the turn and the safe reader.
  void prepare(const Settings& settings);
  // Replaces the file. It may wait on the disk, and so must not have the turn.
  void save(const Settings& settings);
  static void remove();

  // Reads the environment, ahead of `prepare`.
  const Environment& load_environment(const Settings& settings);

  // For a crash's collector, once the crash has a dump of its own. It waits for a record that is being written.
  static void remove_for_crash(pid_t pid, Deadline deadline);

 private:
  static long discard(void* record, View bytes);
  bool write(DumpFile& file) const;

  static inline char path_[kMaxPath];  // empty if there is no file
  static inline pid_t owner_;
  static inline std::atomic<const char*> partial_path_;  // set while the next one is being written

  Microseconds first_time_;
  char id_[33];
  View content_;
  Workspace workspace_;
  char buffer_[2 << 20];  // address space; a record touches a few pages
};

}  // namespace segvcatch
