// Puts the calling process under a seccomp filter for one system call.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstddef>
#include <cstdio>
#include <cstring>
#include <initializer_list>

// SECCOMP_RET_USER_NOTIF gets a listener that nobody reads, so that the call hangs.
extern "C" int filter_call(unsigned number, unsigned action) {
  sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, action),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const sock_fprog program = {sizeof steps / sizeof *steps, steps};
  const unsigned flags = action == SECCOMP_RET_USER_NOTIF ? SECCOMP_FILTER_FLAG_NEW_LISTENER : 0;
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  return static_cast<int>(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program));
}

// Makes each write to a file under `folder` take this long, as on an overloaded network file system. A child of ours
// holds the calls up, until the test ends its process group.
extern "C" void slow_down_writes(const char* folder, unsigned milliseconds) {
  const int listener = filter_call(SYS_write, SECCOMP_RET_USER_NOTIF);
  if (fork() != 0) return;
  for (const int fd : {0, 1, 2}) close(fd);
  if (chdir("/") != 0) _exit(1);
  for (;;) {
    seccomp_notif call = {};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) continue;
    char link[64];
    char path[4096] = {};
    snprintf(link, sizeof link, "/proc/%u/fd/%d", call.pid, static_cast<int>(call.data.args[0]));
    const bool is_slow = readlink(link, path, sizeof path - 1) > 0 && strncmp(path, folder, strlen(folder)) == 0;
    if (is_slow && fork() != 0) continue;
    if (is_slow) usleep(milliseconds * 1000);
    seccomp_notif_resp answer = {call.id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    if (is_slow) _exit(0);
  }
}
