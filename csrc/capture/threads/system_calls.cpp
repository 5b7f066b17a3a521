#include "capture/threads/system_calls.h"

#include <linux/futex.h>

#include "safe/files.h"
#include "safe/memory.h"

namespace segvcatch {
namespace {

enum class Timeout : uint8_t { kNone, kAlways, kPointer, kMilliseconds };

struct KnownCall {
  long number;
  View name;
  WaitsOn waits_on;
  Timeout timeout = Timeout::kNone;
  int timeout_argument = 0;
};

constexpr KnownCall kKnownCalls[] = {
    {SYS_futex, "futex", WaitsOn::kFutex, Timeout::kPointer, 3},
    {SYS_read, "read", WaitsOn::kDescriptor},
    {SYS_readv, "readv", WaitsOn::kDescriptor},
    {SYS_pread64, "pread64", WaitsOn::kDescriptor},
    {SYS_preadv, "preadv", WaitsOn::kDescriptor},
    {SYS_getdents64, "getdents64", WaitsOn::kDescriptor},
    {SYS_recvfrom, "recvfrom", WaitsOn::kDescriptor},
    {SYS_recvmsg, "recvmsg", WaitsOn::kDescriptor},
    {SYS_write, "write", WaitsOn::kDescriptor},
    {SYS_writev, "writev", WaitsOn::kDescriptor},
    {SYS_pwrite64, "pwrite64", WaitsOn::kDescriptor},
    {SYS_pwritev, "pwritev", WaitsOn::kDescriptor},
    {SYS_sendto, "sendto", WaitsOn::kDescriptor},
    {SYS_sendmsg, "sendmsg", WaitsOn::kDescriptor},
    {SYS_sendfile, "sendfile", WaitsOn::kDescriptor},
    {SYS_fsync, "fsync", WaitsOn::kDescriptor},
    {SYS_fdatasync, "fdatasync", WaitsOn::kDescriptor},
    {SYS_fstat, "fstat", WaitsOn::kDescriptor},
    {SYS_ioctl, "ioctl", WaitsOn::kDescriptor},
    {SYS_accept, "accept", WaitsOn::kDescriptor},
    {SYS_accept4, "accept4", WaitsOn::kDescriptor},
    {SYS_connect, "connect", WaitsOn::kAddress},
    {SYS_flock, "flock", WaitsOn::kFileLock},
    {SYS_fcntl, "fcntl", WaitsOn::kFileLock},
    {SYS_openat, "openat", WaitsOn::kPathAt},
    {SYS_newfstatat, "newfstatat", WaitsOn::kPathAt},
    {SYS_faccessat, "faccessat", WaitsOn::kPathAt},
    {SYS_mkdirat, "mkdirat", WaitsOn::kPathAt},
    {SYS_unlinkat, "unlinkat", WaitsOn::kPathAt},
    {SYS_statfs, "statfs", WaitsOn::kPath},
    {SYS_ppoll, "ppoll", WaitsOn::kPollList, Timeout::kPointer, 2},
    {SYS_pselect6, "pselect6", WaitsOn::kSelectSets, Timeout::kPointer, 4},
    {SYS_epoll_pwait, "epoll_pwait", WaitsOn::kOther, Timeout::kMilliseconds, 3},
    {SYS_wait4, "wait4", WaitsOn::kChild},
    {SYS_waitid, "waitid", WaitsOn::kChildByType},
    {SYS_nanosleep, "nanosleep", WaitsOn::kOther, Timeout::kAlways},
    {SYS_clock_nanosleep, "clock_nanosleep", WaitsOn::kOther, Timeout::kAlways},
    {SYS_rt_sigtimedwait, "rt_sigtimedwait", WaitsOn::kOther, Timeout::kPointer, 2},
    {SYS_rt_sigsuspend, "rt_sigsuspend", WaitsOn::kOther},
    {SYS_semtimedop, "semtimedop", WaitsOn::kOther, Timeout::kPointer, 3},
#if defined(__x86_64__)
    {SYS_open, "open", WaitsOn::kPath},
    {SYS_stat, "stat", WaitsOn::kPath},
    {SYS_lstat, "lstat", WaitsOn::kPath},
    {SYS_access, "access", WaitsOn::kPath},
    {SYS_mkdir, "mkdir", WaitsOn::kPath},
    {SYS_unlink, "unlink", WaitsOn::kPath},
    {SYS_rename, "rename", WaitsOn::kPath},
    {SYS_poll, "poll", WaitsOn::kPollList, Timeout::kMilliseconds, 2},
    {SYS_select, "select", WaitsOn::kSelectSets, Timeout::kPointer, 4},
    {SYS_epoll_wait, "epoll_wait", WaitsOn::kOther, Timeout::kMilliseconds, 3},
    {SYS_pause, "pause", WaitsOn::kOther},
#endif
};

KnownCall look_up(long number) {
  for (const KnownCall& known : kKnownCalls) {
    if (known.number == number) return known;
  }
  return {number, {}, WaitsOn::kOther};
}

bool has_futex_arguments(const SystemCall& call) {
  const uint64_t operation = call.arguments[1] & ~uint64_t{FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME};
  uint32_t word = 0;
  return (operation == FUTEX_WAIT || operation == FUTEX_WAIT_BITSET) && memory::read(call.arguments[0], word) &&
         word == static_cast<uint32_t>(call.arguments[2]);
}

// After an earlier stop, a futex, a poll or a sleep goes on as restart_syscall. Its arguments are still in place.
long restarted_number(const SystemCall& call) {
  constexpr uint64_t kMostClocks = 16;
  if (call.arguments[0] < kMostClocks) return SYS_clock_nanosleep;
  if (has_futex_arguments(call)) return SYS_futex;
#if defined(__x86_64__)
  constexpr uint64_t kMostPolled = 1 << 16;
  if (call.arguments[1] != 0 && call.arguments[1] < kMostPolled) return SYS_poll;
#endif
  return SYS_nanosleep;
}

#if defined(__x86_64__)

constexpr int kNumberRegister = 0, kResultRegister = 0;
constexpr int kArgumentRegisters[] = {5, 4, 1, 10, 8, 9};

// The result has taken the number's register. The C library loads that shortly before, with `mov eax, NUMBER`.
void recover_after_return(const Registers& registers, SystemCall& call) {
  constexpr uint8_t kMoveToEax = 0xb8;
  uint8_t code[24] = {};
  memory::read(registers.pc() - arch::kSystemCallBytes - sizeof code, code);
  call.number = has_futex_arguments(call) && call.arguments[1] != 0 ? SYS_futex : SystemCall::kUnknown;
  if (code[sizeof code - 2] == 0x31 && code[sizeof code - 1] == 0xc0) call.number = SYS_read;  // xor eax, eax
  for (size_t end = sizeof code; end > sizeof(int32_t) && call.number == SystemCall::kUnknown; --end) {
    int32_t number = 0;
    std::memcpy(&number, code + end - sizeof number, sizeof number);
    if (code[end - sizeof number - 1] == kMoveToEax && !look_up(number).name.empty()) call.number = number;
  }
}

#elif defined(__aarch64__)

constexpr int kNumberRegister = 8, kResultRegister = 0;
constexpr int kArgumentRegisters[] = {0, 1, 2, 3, 4, 5};

// The result has taken the first argument's register.
void recover_after_return(const Registers& /*registers*/, SystemCall& call) { call.arguments[0] = ~uint64_t{0}; }

#endif

bool was_waiting(int64_t result, const SystemCall& call) {
  constexpr int64_t kFirstRestartCode = -516, kLastRestartCode = -512;  // the kernel's own ERESTART codes
  // A write that has filled a pipe or a socket returns what it wrote so far.
  const bool is_short_write = (call.number == SYS_write || call.number == SYS_sendto) && result > 0 &&
                              static_cast<uint64_t>(result) < call.arguments[2];
  // On a crowded machine, a thread that waits in short turns is often found just as one has run out.
  const bool timed_out = call.has_timeout() && result == (call.number == SYS_futex ? -ETIMEDOUT : 0);
  return timed_out || result == -EINTR || (kFirstRestartCode <= result && result <= kLastRestartCode) || is_short_write;
}

// The file says "running", or "-1 SP PC" outside a call, or the number, six arguments, SP and PC.
Activity read_from_proc(const Event& event, pid_t thread, uint64_t pc, SystemCall& call) {
  TextBuffer<256> line;
  if (!files::read_start(tasks::ThreadFile(event, thread, "syscall").c_str(), line)) return Activity::kUnknown;
  View rest = line.view();
  // One whose PC is known was asleep when its stack was read, and has only woken since.
  if (rest == "running") return pc == 0 ? Activity::kRunning : Activity::kUnknown;
  // A thread that is parked in a signal handler is at another PC.
  if (starts_with(rest, "-") || parse_number(skip(rest, rest.rfind(' ') + 1), 16) != pc) return Activity::kUnknown;
  call.number = static_cast<long>(parse_number(take_until(rest, ' ')));
  for (uint64_t& argument : call.arguments) argument = parse_number(take_until(rest, ' '), 16);
  return Activity::kBlocked;
}

Activity read_from_registers(const Event& event, pid_t thread, const Registers& registers, SystemCall& call) {
  call.number = static_cast<long>(registers.values[kNumberRegister]);
  for (size_t i = 0; i < std::size(call.arguments); ++i) call.arguments[i] = registers.values[kArgumentRegisters[i]];
  // The kernel has put the thread back at the instruction, to make the call again.
  if (arch::follows_system_call(registers.pc() + arch::kSystemCallBytes)) {
    return call.number == SYS_restart_syscall || !call.name().empty() ? Activity::kBlocked : Activity::kRunning;
  }
  if (!arch::follows_system_call(registers.pc())) return Activity::kRunning;
  if (registers.call_plus_one != 0) {
    call.number = static_cast<long>(registers.call_plus_one - 1);
  } else if (read_from_proc(event, thread, registers.pc(), call) != Activity::kBlocked) {
    recover_after_return(registers, call);
  }
  const auto result = static_cast<int64_t>(registers.values[kResultRegister]);
  return was_waiting(result, call) ? Activity::kBlocked : Activity::kRunning;
}

}  // namespace

View SystemCall::name() const { return look_up(number).name; }

WaitsOn SystemCall::waits_on() const { return look_up(number).waits_on; }

bool SystemCall::has_timeout() const {
  const KnownCall known = look_up(number);
  const uint64_t value = arguments[known.timeout_argument];
  return known.timeout == Timeout::kAlways || (known.timeout == Timeout::kPointer && value != 0) ||
         (known.timeout == Timeout::kMilliseconds && static_cast<int32_t>(value) >= 0);
}

Activity find_system_call(const Event& event, pid_t thread, const Registers& registers, SystemCall& call) {
  const Activity activity = registers.complete ? read_from_registers(event, thread, registers, call)
                                               : read_from_proc(event, thread, registers.pc(), call);
  if (call.number == SYS_restart_syscall) call.number = restarted_number(call);
  return activity;
}

}  // namespace segvcatch
