#include "report/console.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "capture/environment.h"
#include "safe/facts.h"
#include "safe/sys.h"

namespace segvcatch {
namespace {

// A pipe that has any room takes this much without blocking, and does not mix it with another writer's.
constexpr size_t kChunkBytes = 4096;
constexpr Microseconds kLongestWait = kSecond;

bool is_as_given(const KnownDescriptor& known) {
  struct stat status = {};
  return sys::stat(known.fd, status) && status.st_dev == known.device && status.st_ino == known.inode;
}

bool can_take_more(int fd) {
  pollfd watched = {fd, POLLOUT, 0};
  const timespec no_wait = {};
  return sys::call(SYS_ppoll, &watched, 1, &no_wait, 0, 0) != 0;  // after an error, the write tells which
}

}  // namespace

void Console::open() {
  given_up_ = false;
  // A program that closed stderr may since have opened a data file as descriptor 2. Python opens files with
  // close-on-exec, and a deliberate dup2 clears it.
  const long flags = sys::call(SYS_fcntl, STDERR_FILENO, F_GETFD);
  const bool is_stderr = flags != -EBADF && (flags < 0 || (flags & FD_CLOEXEC) == 0);
  fd_ = is_as_given(facts.report_to) ? facts.report_to.fd : (is_stderr ? STDERR_FILENO : -1);
}

bool Console::wants_color() const {
  winsize size = {};
  if (sys::call(SYS_ioctl, fd_, TIOCGWINSZ, &size) != 0) return false;
  bool is_refused = false;
  for_each_variable([&](View entry, uint64_t /*address*/) {
    is_refused |= entry == "TERM=dumb" || (take_until(entry, '=') == "NO_COLOR" && !entry.empty());
  });
  return !is_refused;
}

void Console::write(View text, Deadline deadline) {
  Deadline next_write = deadline.at_most(kLongestWait);
  while (!text.empty() && fd_ >= 0 && !given_up_) {
    const long count = wait_until(next_write, [this] { return can_take_more(fd_); })
                           ? sys::call(SYS_write, fd_, text.data(), std::min(text.size(), kChunkBytes))
                           : 0;
    if (count > 0) {
      text = skip(text, count);
      next_write = deadline.at_most(kLongestWait);
    }
    given_up_ = count <= 0 && (count != -EAGAIN || next_write.passed());
  }
}

}  // namespace segvcatch
