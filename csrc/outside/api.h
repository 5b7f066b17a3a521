// The entry points of libsegvcatch_outside.so, which captures another process or a core. python/segvcatch/outside/
// declares the same structures for ctypes, and calls one function once, in a worker process.
//
// Nothing in this folder is on the crash path, so it may allocate.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>

extern "C" {

struct Request {
  const char* libunwind;  // the paths of its files, with a new line after each
  const char* version;    // of segvcatch
  const char* id;
  int64_t locals;  // a LocalsMode
  int64_t stack_bytes;
  void (*write)(const char* bytes, size_t size);  // takes the dump, piece by piece
};

struct Bytes {
  const char* data;
  size_t size;
};

struct CoreThread {
  int64_t id;
  uint64_t thread_pointer;
  Bytes registers;  // the kernel's struct user_regs_struct
};

// What the core's notes say.
struct Core {
  size_t (*read)(uint64_t address, void* buffer, size_t size);  // returns how much it could
  const char* (*find_file)(const char* path);
  Bytes memory_map;  // as /proc/PID/maps has it
  Bytes arguments, environment;
  Bytes signal;               // a siginfo_t, or empty
  const CoreThread* threads;  // at least one; the one that got the signal comes first
  int64_t thread_count;
  int64_t pid, parent_pid, uid, flags;
  int64_t time;  // in microseconds since 1970
  uint64_t page_size, signature_bits;
};

// It looks for progress for `watch_time` microseconds first. Returns 0 or an errno value.
__attribute__((visibility("default"))) int segvcatch_capture_process(const Request* request, pid_t pid,
                                                                     int64_t watch_time);
__attribute__((visibility("default"))) void segvcatch_capture_core(const Request* request, const Core* core);
}
