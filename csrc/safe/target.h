// Whose memory the capture reads: this process's, another's, or a core file's. Zero bytes stand for this process, so
// that the crash path pays nothing for the other two, which only csrc/outside/ sets up.
#pragma once

#include "safe/sys.h"
#include "safe/text.h"

namespace segvcatch {

struct Target {
  enum class Kind : uint8_t { kOwn, kProcess, kCore };

  Kind kind;
  bool (*read)(uint64_t address, void* buffer, size_t size);  // all of it, or false
  long uid;
  uint64_t page_size;

  // Of another process.
  pid_t pid;
  pid_t living_thread;                // /proc shows no memory for a main thread that has exited
  pid_t (*outer_id)(pid_t inner_id);  // of one of its threads, which it may know by a container's number
  pid_t inner_pid;

  // Of a core.
  View arguments, environment;                 // as the process was started; a NUL follows each string
  const char* (*find_file)(const char* path);  // where a module's file is now, or null
  uint64_t signature_bits;                     // of a return address, which this processor may not know to strip

  bool is_own() const { return kind == Kind::kOwn; }
  bool is_process() const { return kind == Kind::kProcess; }
  bool is_core() const { return kind == Kind::kCore; }
  long user() const { return is_own() ? sys::call(SYS_geteuid) : uid; }  // negative if unknown
  // For a thread's id that was read from its memory.
  pid_t thread_id(pid_t inner_id) const { return outer_id != nullptr ? outer_id(inner_id) : inner_id; }
};

inline Target target = {};

// One of the target's files under /proc. A core has none, and the path is empty.
struct TargetProcFile : TextBuffer<96> {
  explicit TargetProcFile(View file, View own_folder = "self") {
    if (target.is_own()) add("/proc/").add(own_folder).add('/').add(file);
    if (target.is_process()) add("/proc/").number(target.living_thread).add('/').add(file);
  }
};

// The way to a file that a living target calls `path`, which may be in a container.
struct TargetPath : Path {
  explicit TargetPath(View path) {
    if (!target.is_own()) add(TargetProcFile(starts_with(path, "/") ? "root" : "cwd/").view());
    add(path);
  }
};

// The same for a path from the memory map, which for a process in a chroot has its root in it already.
struct MappedPath : TargetPath {
  explicit MappedPath(View path) : TargetPath(path) {
    if (struct stat status = {}; target.is_own() || (target.is_process() && sys::stat(c_str(), status))) return;
    const char* found = target.is_core() ? target.find_file(path.data()) : path.data();
    clear();
    add(found != nullptr ? found : "");
  }
};

// A copy of another process's descriptor. It needs Linux 5.6, and the right to trace that process.
struct CopiedDescriptor : sys::File {
  CopiedDescriptor(pid_t pid, int fd) : File(copy(pid, fd)) {}

 private:
  static long copy(pid_t pid, int fd) {
    constexpr long kPidfdOpen = 434, kPidfdGetfd = 438;  // the same on every architecture; older headers lack them
    const File process(pid != 0 ? sys::call(kPidfdOpen, pid, 0) : -EPERM);
    return process ? sys::call(kPidfdGetfd, process.fd(), fd, 0) : -EPERM;
  }
};

}  // namespace segvcatch
