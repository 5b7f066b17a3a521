#include "sampling/system_wait.h"

#include <linux/futex.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include "safe/memory.h"
#include "safe/target.h"
#include "sampling/proxy.h"

#ifndef SYS_epoll_pwait2
#define SYS_epoll_pwait2 441  // the same on every architecture; older headers lack it
#endif

namespace segvcatch::watch {
namespace {

using memory::get;
using Kind = SystemWait::Kind;

constexpr size_t kMaxDescriptors = 4096;

struct Waited {
  int fd;
  bool for_input;
};

List<Waited, kMaxDescriptors> waited;

int socket_option(int fd, int name) {
  int value = 0;
  socklen_t size = sizeof value;
  return sys::call(SYS_getsockopt, fd, SOL_SOCKET, name, &value, &size) == 0 ? value : -1;
}

bool is_listening(int fd) { return socket_option(fd, SO_ACCEPTCONN) == 1; }

// One that has an address, and takes messages from anyone.
bool is_open_datagram_socket(int fd) {
  sockaddr_in address = {};  // IPv6 has its port in the same place
  socklen_t size = sizeof address;
  if (socket_option(fd, SO_TYPE) != SOCK_DGRAM || sys::call(SYS_getpeername, fd, &address, &size) == 0) return false;
  if (sys::call(SYS_getsockname, fd, &address, &size) != 0) return false;
  if (address.sin_family == AF_UNIX) return size > sizeof address.sin_family;
  return (address.sin_family == AF_INET || address.sin_family == AF_INET6) && address.sin_port != 0;
}

// The start of a descriptor's name, since an ioctl or a stat could hang in a driver or a file system.
struct Name : TextBuffer<32> {
  explicit Name(int fd) {
    char text[32];
    const long size = sys::call(SYS_readlinkat, AT_FDCWD, TargetProcFile("fd/").number(fd).c_str(), text, sizeof text);
    add(View(text, std::max(size, 0L)));
  }
};

bool is_terminal(int fd) {
  const Name name(fd);
  return starts_with(name.view(), "/dev/tty") ||
         (starts_with(name.view(), "/dev/pts/") && is_digit(name.view().back()));
}

bool is_pipe(int fd) {
  return target.is_own() ? sys::call(SYS_fcntl, fd, F_GETPIPE_SZ) > 0 : starts_with(Name(fd).view(), "pipe:");
}

// A descriptor of the target's under a number that we can use. Of another process only a socket is copied: closing a
// copy of a file would flush it.
class Socket {
 public:
  explicit Socket(int fd)
      : copy_(target.is_process() && starts_with(Name(fd).view(), "socket:") ? target.pid : 0, fd),
        fd_(target.is_own() ? fd : copy_.fd()) {}

  int fd() const { return fd_; }

 private:
  CopiedDescriptor copy_;
  int fd_;
};

// For the proxy, which has the program's descriptors.
void describe_descriptors(SystemWait& wait) {
  for (const auto [fd, for_input] : waited) {
    const Socket socket(fd);
    const int type = socket_option(socket.fd(), SO_TYPE);
    if (for_input && type < 0) wait.is_serving = is_terminal(fd) || (fd == 0 && is_pipe(fd));
    if (for_input && type >= 0)
      wait.is_serving = fd == 0 || is_listening(socket.fd()) || is_open_datagram_socket(socket.fd());
    if (wait.is_serving) return;
    tcp_info info = {};
    socklen_t size = sizeof info;
    if (type != SOCK_STREAM || sys::call(SYS_getsockopt, socket.fd(), IPPROTO_TCP, TCP_INFO, &info, &size) != 0)
      continue;
    wait.bytes += info.tcpi_bytes_received + info.tcpi_bytes_acked;
    wait.connections += (fd + 1) * uint64_t{0x9e3779b97f4a7c15};
  }
}

void add_polled(uint64_t entries, uint64_t count) {
  for (uint64_t i = 0; i < std::min(count, kMaxDescriptors); ++i) {
    const auto entry = get<pollfd>(entries + i * sizeof(pollfd));
    if (entry.fd >= 0 && entry.events != 0) waited.add({entry.fd, (entry.events & POLLIN) != 0});
  }
}

void add_selected(uint64_t count, uint64_t bits, bool for_input) {
  for (int fd = 0; bits != 0 && fd < static_cast<int>(std::min(count, kMaxDescriptors)); ++fd) {
    if ((get<uint8_t>(bits + fd / 8) >> fd % 8 & 1) != 0) waited.add({fd, for_input});
  }
}

// Its rows are "tfd: 5 events: 19 data: …".
void add_epoll_set(uint64_t fd) {
  TargetProcFile path("fdinfo/");
  files::for_each_record(sys::File(path.number(static_cast<int>(fd)).c_str(), O_RDONLY), '\n', [](View row) {
    if (take_until(row, ':') != "tfd") return true;
    const auto member = static_cast<int>(parse_number(trim(take_until(row, ':'))));
    return waited.add({member, (parse_number(trim(row), 16) & POLLIN) != 0}) != nullptr;
  });
}

// It fills in `waited`.
Kind read_call(uint64_t number, const uint64_t (&arguments)[4]) {
  const auto fd = static_cast<int>(arguments[0]);
  switch (number) {
    case SYS_futex: {
      const int operation = static_cast<int>(arguments[1]) & FUTEX_CMD_MASK;
      const bool is_wait = operation == FUTEX_WAIT || operation == FUTEX_WAIT_BITSET;
      return is_wait && arguments[3] == 0 ? Kind::kLock : Kind::kOther;
    }
#ifdef SYS_poll  // and the other old calls, which newer architectures lack
    case SYS_pause: return Kind::kSleep;
    case SYS_poll: add_polled(arguments[0], arguments[1]); break;
    case SYS_epoll_wait: add_epoll_set(arguments[0]); break;
    case SYS_select:
#endif
    case SYS_pselect6:
      add_selected(arguments[0], arguments[1], true);
      add_selected(arguments[0], arguments[2], false);
      break;
    case SYS_ppoll: add_polled(arguments[0], arguments[1]); break;
    case SYS_epoll_pwait:
    case SYS_epoll_pwait2: add_epoll_set(arguments[0]); break;
    case SYS_accept:
    case SYS_accept4:
    case SYS_read:
    case SYS_readv:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_recvmmsg: waited.add({fd, true}); break;
    case SYS_write:
    case SYS_writev:
    case SYS_sendto:
    case SYS_sendmsg:
    case SYS_sendfile: waited.add({fd, false}); break;
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
    case SYS_rt_sigsuspend:
    case SYS_rt_sigtimedwait: return Kind::kSleep;
    default: return Kind::kOther;
  }
  return waited.empty() ? Kind::kSleep : Kind::kDescriptors;
}

}  // namespace

ThreadProcFile::ThreadProcFile(pid_t thread, View file) {
  char own[16];
  const long size = sys::call(SYS_readlinkat, AT_FDCWD, "/proc/self", own, sizeof own);
  if (size <= 0 || parse_number(View(own, size)) != static_cast<uint64_t>(sys::pid())) return;
  add(TargetProcFile("task/").view()).number(thread).add('/').add(file);
}

// A thread's clock can be read only within its process.
Microseconds cpu_time_of(pid_t thread) {
  if (target.is_own()) return clock::cpu_time_of_thread(thread);
  return static_cast<Microseconds>(files::read_number(ThreadProcFile(thread, "schedstat").c_str()).value_or(0) / 1000);
}

// The file has the call's number and its arguments, or "running".
SystemWait find_system_wait(pid_t thread) {
  TextBuffer<256> line;
  if (!files::read_start(ThreadProcFile(thread, "syscall").c_str(), line)) return {};
  SystemWait wait = {Kind::kOther, false, 0, 0};
  View rest = line.view();
  if (rest.empty() || !is_digit(rest[0])) return wait;
  const uint64_t number = parse_number(take_until(rest, ' '));
  uint64_t arguments[4];
  for (uint64_t& argument : arguments) argument = parse_number(take_until(rest, ' '), 16);
  waited.clear();
  memory::forget_cache();
  wait.kind = read_call(number, arguments);
  if (wait.kind == Kind::kDescriptors) proxy::run([&] { describe_descriptors(wait); });
  return wait;
}

bool has_listening_socket() {
  constexpr int kLowDescriptors = 256;  // a server opens it early
  bool found = false;
  proxy::run([&] {
    for (int fd = 0; fd < kLowDescriptors && !found; ++fd) found = is_listening(Socket(fd).fd());
  });
  return found;
}

}  // namespace segvcatch::watch
