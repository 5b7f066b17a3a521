// What lies behind a thread's descriptors. It is for the crash path, and touches no file system but /proc: the file
// that a thread hangs on would hang the capture too.
#pragma once

#include <sys/socket.h>

#include "capture/capture.h"

namespace segvcatch::open_files {

struct Descriptor {
  pid_t thread;
  int number;
};

// As /proc spells it: a path, "pipe:[7]" or "socket:[8]".
void add_name(const Event& event, Descriptor descriptor, Text& name);
// "10.0.0.7:2049", "[::1]:80" or a path.
void add_address(const sockaddr_storage& address, Text& text);
// `name` is the descriptor's. It adds nothing for what is not a connected socket.
void add_peer(const Capture& capture, Descriptor descriptor, View name, Text& peer);
// The process that has locked the file; 0 unless there is just one.
pid_t find_lock_holder(const Event& event, Descriptor descriptor, bool is_flock);

}  // namespace segvcatch::open_files
