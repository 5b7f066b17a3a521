// What the import finds out about the process, since an event cannot ask Python or the loader. For another process or
// a core, csrc/outside/ finds out as much of it as it can.
#pragma once

#include <sys/stat.h>

#include "safe/clock.h"
#include "safe/elf_image.h"

namespace segvcatch {

// An open file, and which one it was when it was given.
struct KnownDescriptor {
  int fd;
  dev_t device;
  ino_t inode;
};

// What stderr's file held when this process was armed or forked. That much is not its output.
struct EarlierLog {
  dev_t device;
  ino_t inode;
  uint64_t bytes;
  Microseconds time;
};

// The fork that made this process.
struct ForkRecord {
  pid_t parent;  // 0 if there was none since the import
  int64_t parent_threads;
  List<uint64_t, 64> thread_starts;
};

struct Facts {
  Microseconds armed_time;
  View hooks;  // "on", "off" or "failed"
  View version, python_version, executable, prefix, base_prefix, libc_version;
  bool under_valgrind;
  KnownDescriptor report_to;
  EarlierLog earlier_log;

  // Addresses in glibc and on the first stack.
  uint64_t abort_message_at, loader_state, environ_at, stack_top, arguments, stdout_stream, stderr_stream;
  Span abort_code;

  char token[33];  // tells the recorder which process a connection speaks for; empty until the sensor starts
  ForkRecord fork;

  Pool<8 * kMaxPath> text;          // holds the views above
  Pool<4 * kMaxPath> interpreters;  // that could run the reporter, best first
  Pool<1 << 17> reporter_arguments;

  View run;  // names the recorder; empty unless the process is watched, or below `segvcatch run`
  Pool<1 << 17> recorder_arguments;
};

inline Facts facts{};

}  // namespace segvcatch
