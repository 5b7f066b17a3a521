// When the kernel meets a guard, it fails the call with EFAULT or cuts it short, and the program may never notice. So
// after such a call, these functions make the access themselves.
#include <sys/socket.h>
#include <unistd.h>

#include <cstdio>

#include "hunt/blocks.h"
#include "hunt/next.h"

using namespace segvcatch::hunt;

namespace {

enum class Direction : uint8_t { kIntoBuffer, kFromBuffer };

// `done` is in bytes, and negative after an error.
void check(Direction direction, const void* buffer, size_t size, ssize_t done) {
  const auto start = reinterpret_cast<uint64_t>(buffer);
  const uint64_t guard = blocks::first_inaccessible(start);
  if (guard - start >= size || (done < 0 && errno != EFAULT)) return;
  auto* const byte = reinterpret_cast<volatile char*>(guard);
  if (direction == Direction::kFromBuffer) static_cast<void>(*byte);
  // Asking for more than fits does no harm as long as less arrives.
  if (direction == Direction::kIntoBuffer && (done < 0 || (done > 0 && start + done == guard))) *byte = 0;
}

template <typename Call>
__attribute__((always_inline)) inline ssize_t checked(Direction direction, const void* buffer, size_t size, Call call) {
  if (!slots::holds(buffer)) return call();
  const ssize_t done = call();
  if (done != static_cast<ssize_t>(size)) check(direction, buffer, size, done);
  return done;
}

template <typename Call>
__attribute__((always_inline)) inline size_t checked_items(Direction direction, const void* buffer, size_t size,
                                                           size_t count, FILE* file, Call call) {
  if (!slots::holds(buffer)) return call();
  const size_t done = call();
  if (done != count && ferror(file) != 0) check(direction, buffer, size * count, -1);
  return done;
}

Next<ssize_t(int, void*, size_t)> next_read("read");
Next<ssize_t(int, const void*, size_t)> next_write("write");
Next<ssize_t(int, void*, size_t, off64_t)> next_pread("pread64");
Next<ssize_t(int, const void*, size_t, off64_t)> next_pwrite("pwrite64");
Next<ssize_t(int, void*, size_t, int)> next_recv("recv");
Next<ssize_t(int, const void*, size_t, int)> next_send("send");
Next<size_t(void*, size_t, size_t, FILE*)> next_fread("fread");
Next<size_t(const void*, size_t, size_t, FILE*)> next_fwrite("fwrite");

// Signal handlers call these, and must not call dlsym.
__attribute__((constructor)) void find_next_functions() {
  find_all(next_read, next_write, next_pread, next_pwrite, next_recv, next_send);
}

}  // namespace

SEGVCATCH_EXPORT ssize_t read(int fd, void* buffer, size_t size) {
  return checked(Direction::kIntoBuffer, buffer, size, [=] { return next_read(fd, buffer, size); });
}

SEGVCATCH_EXPORT ssize_t write(int fd, const void* buffer, size_t size) {
  return checked(Direction::kFromBuffer, buffer, size, [=] { return next_write(fd, buffer, size); });
}

SEGVCATCH_EXPORT ssize_t pread64(int fd, void* buffer, size_t size, off64_t offset) {
  return checked(Direction::kIntoBuffer, buffer, size, [=] { return next_pread(fd, buffer, size, offset); });
}
SEGVCATCH_EXPORT __attribute__((alias("pread64"))) decltype(pread) pread;

SEGVCATCH_EXPORT ssize_t pwrite64(int fd, const void* buffer, size_t size, off64_t offset) {
  return checked(Direction::kFromBuffer, buffer, size, [=] { return next_pwrite(fd, buffer, size, offset); });
}
SEGVCATCH_EXPORT __attribute__((alias("pwrite64"))) decltype(pwrite) pwrite;

SEGVCATCH_EXPORT ssize_t recv(int fd, void* buffer, size_t size, int flags) {
  return checked(Direction::kIntoBuffer, buffer, size, [=] { return next_recv(fd, buffer, size, flags); });
}

SEGVCATCH_EXPORT ssize_t send(int fd, const void* buffer, size_t size, int flags) {
  return checked(Direction::kFromBuffer, buffer, size, [=] { return next_send(fd, buffer, size, flags); });
}

SEGVCATCH_EXPORT size_t fread(void* buffer, size_t size, size_t count, FILE* file) {
  return checked_items(Direction::kIntoBuffer, buffer, size, count, file,
                       [=] { return next_fread(buffer, size, count, file); });
}

SEGVCATCH_EXPORT size_t fwrite(const void* buffer, size_t size, size_t count, FILE* file) {
  return checked_items(Direction::kFromBuffer, buffer, size, count, file,
                       [=] { return next_fwrite(buffer, size, count, file); });
}
