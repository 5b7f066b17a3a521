#include "collect/console.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "arm/config.h"
#include "collect/environment.h"
#include "safe/sys.h"

namespace segvcatch::console {
namespace {

// A pipe that has any room takes this much without blocking, and does not mix it with another writer's.
constexpr size_t kChunkBytes = 4096;
constexpr Microseconds kPatience = kSecond;

int fd;
bool given_up;
bool reported;

bool is_as_given(const KnownDescriptor& known) {
  struct stat status = {};
  return sys::stat(known.fd, status) && status.st_dev == known.device && status.st_ino == known.inode;
}

bool can_take_more() {
  pollfd watched = {fd, POLLOUT, 0};
  const timespec no_wait = {};
  return sys::call(SYS_ppoll, &watched, 1, &no_wait, 0, 0) != 0;  // after an error, the write tells which
}

}  // namespace

void open() {
  given_up = reported = false;
  // A program that closed stderr may since have opened a data file as descriptor 2. Python opens files with
  // close-on-exec, and a deliberate dup2 clears it.
  const long flags = sys::call(SYS_fcntl, STDERR_FILENO, F_GETFD);
  const bool is_stderr = flags != -EBADF && (flags < 0 || (flags & FD_CLOEXEC) == 0);
  fd = is_as_given(config.report_to) ? config.report_to.fd : (is_stderr ? STDERR_FILENO : -1);
}

int descriptor() { return fd; }

bool wants_color() {
  winsize size = {};
  return sys::call(SYS_ioctl, fd, TIOCGWINSZ, &size) == 0 && environment::get("NO_COLOR").empty() &&
         environment::get("TERM") != "dumb";
}

void write(View text, Deadline deadline) {
  Deadline patience = deadline.at_most(kPatience);
  while (!text.empty() && fd >= 0 && !given_up) {
    const long count = wait_until(patience, can_take_more)
                           ? sys::call(SYS_write, fd, text.data(), std::min(text.size(), kChunkBytes))
                           : 0;
    if (count > 0) {
      text = skip(text, count);
      patience = deadline.at_most(kPatience);
    }
    given_up = count <= 0 && (count != -EAGAIN || patience.passed());
  }
}

void write_report(View text, Deadline deadline) {
  reported = true;
  write(text, deadline);
}

bool has_report() { return reported; }

}  // namespace segvcatch::console
