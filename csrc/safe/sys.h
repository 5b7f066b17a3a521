// System calls, made directly: no errno, no cancellation point, and no library in between that a program could
// have replaced. Each returns the kernel's result, so a negative value is -errno.
//
// Like all of safe/, this may be used in a signal handler.
#pragma once

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/types.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#ifndef SYS_close_range
#define SYS_close_range 436  // the same on every architecture; older headers lack it
#endif
#ifndef SYS_memfd_create
#define SYS_memfd_create (SYS_getrandom + 1)  // on both architectures
#endif

namespace segvcatch::sys {

inline long enter_kernel(long number, long a = 0, long b = 0, long c = 0, long d = 0, long e = 0, long f = 0) {
#if defined(__x86_64__)
  register long r10 asm("r10") = d;
  register long r8 asm("r8") = e;
  register long r9 asm("r9") = f;
  asm volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
  return number;
#elif defined(__aarch64__)
  register long x8 asm("x8") = number;
  register long x0 asm("x0") = a;
  register long x1 asm("x1") = b;
  register long x2 asm("x2") = c;
  register long x3 asm("x3") = d;
  register long x4 asm("x4") = e;
  register long x5 asm("x5") = f;
  asm volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
  return x0;
#endif
}

template <typename T>
long to_word(T value) {
  if constexpr (std::is_pointer_v<T>) {
    return reinterpret_cast<long>(value);
  } else {
    return static_cast<long>(value);
  }
}

template <typename... Arguments>
long call(long number, Arguments... arguments) {
  return enter_kernel(number, to_word(arguments)...);
}

inline pid_t pid() { return static_cast<pid_t>(call(SYS_getpid)); }
inline pid_t tid() { return static_cast<pid_t>(call(SYS_gettid)); }

inline bool stat(const char* path, struct stat& status, int flags = 0) {
  return call(SYS_newfstatat, AT_FDCWD, path, &status, flags) == 0;
}
inline bool stat(int fd, struct stat& status) { return call(SYS_fstat, fd, &status) == 0; }

using SignalSet = uint64_t;
constexpr SignalSet kAllSignals = ~SignalSet{0};
constexpr SignalSet signal_bit(int signal) { return SignalSet{1} << (signal - 1); }
// Returns the earlier mask.
inline SignalSet change_mask(int how, SignalSet signals) {
  SignalSet earlier = 0;
  call(SYS_rt_sigprocmask, how, &signals, &earlier, sizeof signals);
  return earlier;
}

[[noreturn]] inline void exit(int status) {
  call(SYS_exit_group, status);
  __builtin_trap();
}

// An open descriptor, or the error that opening it gave.
class File {
 public:
  explicit File(long fd) : fd_(static_cast<int>(fd)) {}
  // Never blocks on a FIFO and never takes a controlling terminal.
  File(const char* path, int flags, int mode = 0)
      : File(call(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, mode)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { close(); }

  explicit operator bool() const { return fd_ >= 0; }
  int fd() const { return fd_; }
  int error() const { return -fd_; }
  long read(void* buffer, size_t size) const { return call(SYS_read, fd_, buffer, size); }

  long close() {
    const long result = fd_ >= 0 ? call(SYS_close, fd_) : 0;
    fd_ = -EBADF;
    return result;
  }

 private:
  int fd_;
};

}  // namespace segvcatch::sys
