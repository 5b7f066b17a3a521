// A file in memory, which passes any amount of text to another process with no wait. It may be used in a signal
// handler. Results are 0 or -errno.
#pragma once

#include "safe/sys.h"
#include "safe/text.h"

namespace segvcatch {

class MemoryFile {
 public:
  MemoryFile() : file_(create()), error_(file_ ? 0 : -file_.error()) {}

  static long create() {
    constexpr unsigned kCloseOnExec = 1;  // MFD_CLOEXEC
    return sys::call(SYS_memfd_create, "segvcatch", kCloseOnExec);
  }

  void add(View bytes) {
    while (error_ == 0 && !bytes.empty()) {
      const long count = sys::call(SYS_write, file_.fd(), bytes.data(), bytes.size());
      error_ = count == 0 ? -EIO : std::min(count, 0L);
      bytes = skip(bytes, std::max(count, 0L));
    }
  }

  int fd() const { return file_.fd(); }
  long error() const { return error_; }

 private:
  sys::File file_;
  long error_;
};

}  // namespace segvcatch
