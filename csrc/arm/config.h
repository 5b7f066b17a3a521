// What the import settles, for the crash to use. It is all in static memory, which outlives the interpreter and
// does not depend on a sound heap.
#pragma once

#include <sys/stat.h>

#include "safe/clock.h"
#include "safe/text.h"

namespace segvcatch {

enum class LocalsMode : uint8_t { kNone, kTypes, kValues };

// An open file, and which one it was when it was given.
struct KnownDescriptor {
  int fd;
  dev_t device;
  ino_t inode;
};

struct Config {
  Microseconds timeout;
  size_t stack_bytes;
  LocalsMode locals;
  bool report;
  bool uploads;
  KnownDescriptor report_to;

  Microseconds armed_time;
  View hooks;  // "on", "off" or "failed"
  View version, python_version, executable, prefix, base_prefix, libc_version;

  // Addresses in glibc and on the first stack.
  uint64_t abort_message_at, loader_state, environ_at, stack_top, arguments;

  Pool<8 * kMaxPath> facts;         // holds the views above
  Pool<8 * kMaxPath> folders;       // the dump folder, then the spare ones
  Pool<4 * kMaxPath> interpreters;  // that could run the reporter, best first
  Pool<8 * kMaxPath> settings;      // as NAME=value, for the reporter
  Pool<1 << 17> reporter_arguments;
};

inline Config config{};

// What is known of the fork that made this process.
struct ForkRecord {
  pid_t parent;  // 0 if there was none since the import
  int64_t parent_threads;
  List<uint64_t, 64> thread_starts;
};

inline ForkRecord fork_record;

}  // namespace segvcatch
