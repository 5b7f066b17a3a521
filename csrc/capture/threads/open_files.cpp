#include "capture/threads/open_files.h"

#include <netinet/in.h>
#include <sys/un.h>

#include "capture/threads/system_calls.h"
#include "safe/files.h"
#include "safe/target.h"
#include "sampling/proxy.h"

namespace segvcatch::open_files {
namespace {

View take_word(View& text) {
  text = trim(text);
  return take_until(text, ' ');
}

View word_at(View row, int index) {
  for (int i = 0; i < index; ++i) take_word(row);
  return take_word(row);
}

void add_ipv4(const uint8_t* bytes, Text& text) {
  for (int i = 0; i < 4; ++i) text.add(i > 0 ? "." : "").number(bytes[i]);
}

void add_ipv6(const in6_addr& address, Text& text) {
  constexpr size_t kGroups = 8;
  if (IN6_IS_ADDR_V4MAPPED(&address)) return add_ipv4(address.s6_addr + 12, text);
  const auto group = [&](size_t index) { return ntohs(address.s6_addr16[index]); };
  bool is_shortened = false;
  text.add('[');
  for (size_t i = 0; i < kGroups; ++i) {
    if (!is_shortened && i + 1 < kGroups && group(i) == 0 && group(i + 1) == 0) {
      while (i + 1 < kGroups && group(i + 1) == 0) ++i;
      text.add("::");
      is_shortened = true;
    } else {
      text.add(i == 0 || ends_with(text.view(), ":") ? "" : ":").digits(group(i), 16);
    }
  }
  text.add(']');
}

// Unlike getpeername, SO_PEERNAME also answers while the socket connects. It refuses a buffer longer than the address.
void ask_for_peer(int socket, sockaddr_storage& address) {
  socklen_t size = sizeof address;
  if (sys::call(SYS_getpeername, socket, &address, &size) != -ENOTCONN) return;
  for (socklen_t exact : {socklen_t{sizeof(sockaddr_in6)}, socklen_t{sizeof(sockaddr_in)}}) {
    if (sys::call(SYS_getsockopt, socket, SOL_SOCKET, SO_PEERNAME, &address, &exact) == 0) return;
  }
}

// A row has the peer as "0100007F:1F90": each word of the address as it lies in memory, then the port.
void parse_peer(View text, sockaddr_storage& address) {
  constexpr size_t kWordDigits = 8;
  const View host = take_until(text, ':');
  sockaddr_in6 peer = {};
  peer.sin6_family = AF_INET6;
  peer.sin6_port = htons(static_cast<uint16_t>(parse_number(text, 16)));
  const size_t words = std::min<size_t>(host.size() / kWordDigits, 4);
  peer.sin6_addr.s6_addr16[5] = 0xffff;  // an IPv4 address is written in its mapped form
  for (size_t i = 0; i < words; ++i) {
    peer.sin6_addr.s6_addr32[4 - words + i] =
        static_cast<uint32_t>(parse_number(first(skip(host, i * kWordDigits), kWordDigits), 16));
  }
  if (peer.sin6_port != 0) std::memcpy(&address, &peer, sizeof peer);
}

void look_up_peer(const Event& event, pid_t thread, uint64_t inode, sockaddr_storage& address) {
  constexpr int kPeerColumn = 2, kInodeColumn = 9;
  bool is_found = false;
  for (const View table : {"net/tcp", "net/tcp6"}) {
    if (is_found) return;
    files::for_each_record(sys::File(tasks::ThreadFile(event, thread, table).c_str(), O_RDONLY), '\n', [&](View row) {
      is_found = parse_number(word_at(row, kInodeColumn)) == inode;
      if (is_found) parse_peer(word_at(row, kPeerColumn), address);
      return !is_found;
    });
  }
}

struct DescriptorFile : tasks::ThreadFile {
  DescriptorFile(const Event& event, Descriptor descriptor, View folder)
      : tasks::ThreadFile(event, descriptor.thread, folder) {
    if (size() != 0) number(descriptor.number);
  }
};

}  // namespace

void add_name(const Event& event, Descriptor descriptor, Text& name) {
  char text[kMaxPath];
  const long size =
      sys::call(SYS_readlinkat, AT_FDCWD, DescriptorFile(event, descriptor, "fd/").c_str(), text, sizeof text);
  if (size > 0) name.add(View(text, size));
}

void add_address(const sockaddr_storage& address, Text& text) {
  if (address.ss_family == AF_INET) {
    const auto& peer = reinterpret_cast<const sockaddr_in&>(address);
    add_ipv4(reinterpret_cast<const uint8_t*>(&peer.sin_addr), text);
    text.add(':').number(ntohs(peer.sin_port));
  } else if (address.ss_family == AF_INET6) {
    const auto& peer = reinterpret_cast<const sockaddr_in6&>(address);
    add_ipv6(peer.sin6_addr, text);
    text.add(':').number(ntohs(peer.sin6_port));
  } else if (address.ss_family == AF_UNIX) {
    const auto& peer = reinterpret_cast<const sockaddr_un&>(address);
    View path(peer.sun_path, sizeof peer.sun_path);
    text.add(take_until(path, '\0'));
  }
}

void add_peer(const Capture& capture, Descriptor descriptor, View name, Text& peer) {
  constexpr View kSocket = "socket:[";
  if (!starts_with(name, kSocket)) return;
  const Event& event = capture.event;
  sockaddr_storage address = {};
  if (!capture.in_collector) {
    watch::proxy::run([&] { ask_for_peer(descriptor.number, address); });
    return add_address(address, peer);
  }
  // The collector has closed its own copies. A sandbox that forbids ptrace may kill for pidfd_getfd too.
  const bool is_forbidden = target.is_own() && capture.workspace.threads.was_ptrace_refused();
  if (const CopiedDescriptor copy(is_forbidden ? 0 : event.pid, descriptor.number); copy) {
    ask_for_peer(copy.fd(), address);
  } else if (descriptor.thread == event.pid) {
    // The kernel takes milliseconds to list its sockets, so only the main thread is worth it.
    look_up_peer(event, descriptor.thread, parse_number(skip(name, kSocket.size())), address);
  }
  add_address(address, peer);
}

// A row is "1: FLOCK ADVISORY WRITE 4242 fe:00:1234 0 EOF". A waiter's has "->" after the number.
pid_t find_lock_holder(const Event& event, Descriptor descriptor, bool is_flock) {
  const auto inode = files::read_field(DescriptorFile(event, descriptor, "fdinfo/").c_str(), ':', "ino");
  if (!inode) return 0;  // before Linux 5.14
  pid_t holder = 0;
  bool is_certain = true;
  files::for_each_record(sys::File("/proc/locks", O_RDONLY), '\n', [&](View row) {
    const View kind = word_at(row, 1);
    const View file = word_at(row, 5);
    if (kind == "->" || (kind == "FLOCK") != is_flock || parse_number(skip(file, file.rfind(':') + 1)) != inode)
      return true;
    const auto pid = static_cast<pid_t>(parse_number(word_at(row, 4)));
    if (kind == "POSIX" && pid == event.pid) return true;  // these never block their own process
    is_certain = pid != 0 && (holder == 0 || holder == pid);
    holder = pid;
    return is_certain;
  });
  return is_certain ? holder : 0;
}

}  // namespace segvcatch::open_files
