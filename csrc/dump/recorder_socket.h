// A connection to the recorder. It never blocks, and may be used in a signal handler. Results are 0 or -errno.
#pragma once

#include <initializer_list>

#include "safe/settings.h"
#include "safe/sys.h"

namespace segvcatch::recorder {

// Leaves the run's usual address for one that nobody else knows, as when another user has taken that.
void use_private_address();

// A socket at the recorder's address, for a new recorder to serve; or -errno.
long listen();

// Zeroed memory is a closed one.
class Socket {
 public:
  // Fails unless root or this user is listening. `greeting` is "sensor" for the connection that lasts as long as the
  // process, and "visitor" for any other.
  long connect(View greeting);
  void close();
  // For a copy in a table of descriptors that some other thread goes on with.
  void forget() { inode_ = 0; }

  // Where the descriptor lies in the program's own table, the program may have closed it, or opened another file there.
  bool is_open() const;
  int fd() const { return fd_; }

  long send(View words, View body = {}, std::initializer_list<int> files = {}) const;
  // Returns -EAGAIN if nothing came in that time, and -EPIPE if the recorder has gone.
  long receive(Text& packet, Microseconds wait) const;
  size_t unread_bytes() const;

 private:
  long send_packet(View words, View body, std::initializer_list<int> files) const;

  int fd_;
  ino_t inode_;
};

}  // namespace segvcatch::recorder
