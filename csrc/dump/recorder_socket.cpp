#include "dump/recorder_socket.h"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "dump/memory_file.h"
#include "safe/crc32.h"
#include "safe/facts.h"
#include "safe/random.h"
#include "shared/protocol.h"

namespace segvcatch::recorder {
namespace {

namespace protocol = shared::protocol;

char private_ending[17];
uid_t known_user;  // of the last recorder. A process that has become another user goes on with that one

struct Address {
  sockaddr_un socket = {AF_UNIX, {}};
  size_t size;

  Address() {
    Text name(socket.sun_path + 1, sizeof socket.sun_path - 1);
    name.add(protocol::kAddressStart).number(protocol::kVersion).add('/').add(facts.run).add('/');
    settings::current().folder.for_each([&](View folder) { name.digits(crc32(folder, 0), 16, 8); });
    size = offsetof(sockaddr_un, sun_path) + 1 + name.add(private_ending).size();
  }
};

long new_socket() { return sys::call(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); }

// Anyone can bind an abstract address, and would then get the dumps.
bool is_trusted(long fd) {
  ucred peer = {};
  socklen_t size = sizeof peer;
  if (sys::call(SYS_getsockopt, fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return false;
  if (peer.uid != 0 && peer.uid != known_user && peer.uid != sys::call(SYS_geteuid)) return false;
  known_user = peer.uid;
  return true;
}

}  // namespace

void use_private_address() { Text(private_ending, sizeof private_ending).digits(random_word(), 16, 16); }

long listen() {
  constexpr int kBacklog = 4096;
  const Address address;
  const long fd = new_socket();
  if (fd < 0) return fd;
  const int on = 1;  // from the first packet on, the recorder must know who sent it
  sys::call(SYS_setsockopt, fd, SOL_SOCKET, SO_PASSCRED, &on, sizeof on);
  long error = sys::call(SYS_bind, fd, &address.socket, address.size);
  if (error == 0) error = sys::call(SYS_listen, fd, kBacklog);
  if (error != 0) sys::call(SYS_close, fd);
  return error != 0 ? error : fd;
}

long Socket::connect(View greeting) {
  inode_ = 0;
  if (facts.run.empty()) return -EDESTADDRREQ;
  const Address address;
  const long fd = new_socket();
  if (fd < 0) return fd;
  fd_ = static_cast<int>(fd);
  struct stat status = {};
  long error = sys::call(SYS_connect, fd, &address.socket, address.size);
  if (error == 0 && !(is_trusted(fd) && sys::stat(fd_, status))) error = -EACCES;
  inode_ = status.st_ino;
  if (error == 0) error = send(TextBuffer<64>(greeting).add(' ').add(facts.token).view());
  if (error == 0) return 0;
  sys::call(SYS_close, fd);
  inode_ = 0;
  return error;
}

bool Socket::is_open() const {
  struct stat status = {};
  return inode_ != 0 && sys::stat(fd_, status) && S_ISSOCK(status.st_mode) && status.st_ino == inode_;
}

void Socket::close() {
  if (is_open()) sys::call(SYS_close, fd_);
  inode_ = 0;
}

long Socket::send_packet(View words, View body, std::initializer_list<int> files) const {
  const auto part = [](View text) { return iovec{const_cast<char*>(text.data()), text.size()}; };
  iovec parts[] = {part(words), part("\n"), part(body)};
  alignas(cmsghdr) char control[CMSG_SPACE(protocol::kMaxFiles * sizeof(int))] = {};
  msghdr message = {};
  message.msg_iov = parts;
  message.msg_iovlen = std::size(parts);
  if (const size_t size = std::min(files.size(), protocol::kMaxFiles) * sizeof(int)) {
    message.msg_control = control;
    message.msg_controllen = CMSG_SPACE(size);
    auto* header = reinterpret_cast<cmsghdr*>(control);
    header->cmsg_len = CMSG_LEN(size);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), files.begin(), size);
  }
  return std::min(sys::call(SYS_sendmsg, fd_, &message, MSG_NOSIGNAL), 0L);
}

long Socket::send(View words, View body, std::initializer_list<int> files) const {
  if (!is_open()) return -EPIPE;
  if (words.size() + body.size() < protocol::kMaxPacketBytes) return send_packet(words, body, files);
  MemoryFile file;
  file.add(body);
  return file.error() != 0 ? file.error() : send_packet(words, {}, {file.fd()});
}

long Socket::receive(Text& packet, Microseconds wait) const {
  if (!is_open()) return -EPIPE;
  pollfd watched = {fd_, POLLIN, 0};
  timespec pause = clock::to_timespec(wait);
  if (wait != 0) sys::call(SYS_ppoll, &watched, 1, &pause, 0, 0);
  char bytes[3 * kMaxPath];
  long count = sys::call(SYS_recvfrom, fd_, bytes, sizeof bytes, 0, 0, 0);
  // A peer that closes with packets unread gives this error first, and then what it had sent.
  if (count == -ECONNRESET) count = sys::call(SYS_recvfrom, fd_, bytes, sizeof bytes, 0, 0, 0);
  if (count <= 0) return count == -EAGAIN || count == -EINTR ? -EAGAIN : -EPIPE;
  packet.clear();
  packet.add(View(bytes, count));
  return 0;
}

size_t Socket::unread_bytes() const {
  int count = 0;
  if (is_open()) sys::call(SYS_ioctl, fd_, SIOCOUTQ, &count);
  return count;
}

}  // namespace segvcatch::recorder
