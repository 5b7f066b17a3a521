#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>

#include "safe/arch.h"
#include "safe/memory.h"
#include "safe/sys.h"

// Keeps the old stack pointer in rbp, and says so to debuggers.
asm(R"(
  .text
  .globl segvcatch_call_on_stack
  .hidden segvcatch_call_on_stack
  .type segvcatch_call_on_stack, @function
segvcatch_call_on_stack:
  .cfi_startproc
  push %rbp
  .cfi_def_cfa_offset 16
  .cfi_offset %rbp, -16
  mov %rsp, %rbp
  .cfi_def_cfa_register %rbp
  mov %rsi, %rsp
  call *%rdx
  leave
  .cfi_def_cfa %rsp, 8
  ret
  .cfi_endproc
  .size segvcatch_call_on_stack, . - segvcatch_call_on_stack
)");

asm(R"(
  .text
  .globl segvcatch_clone
  .hidden segvcatch_clone
  .type segvcatch_clone, @function
segvcatch_clone:
  mov %rdi, %r9
  mov %rdx, %rdi
  mov %rcx, %r10
  xor %edx, %edx
  mov $56, %eax  # clone
  syscall
  test %rax, %rax
  jz 1f
  ret
1:
  xor %ebp, %ebp
  mov %r8, %rdi
  call *%r9
  mov %eax, %edi
  mov $231, %eax  # exit_group
  syscall
  ud2
  .size segvcatch_clone, . - segvcatch_clone
)");

// See safe/signal_frame.cpp. It jumps and does not call, which also keeps a shadow stack as the kernel left it.
asm(R"(
  .text
  .globl segvcatch_enter_moved_frame
  .hidden segvcatch_enter_moved_frame
  .type segvcatch_enter_moved_frame, @function
segvcatch_enter_moved_frame:
  .cfi_startproc
  push %rdi
  push %rsi
  push %rdx
  .cfi_def_cfa_offset 32
  mov %rsi, %rdi
  mov %rdx, %rsi
  lea 24(%rsp), %rdx
  call segvcatch_move_frame
  pop %rdx
  pop %rsi
  pop %rdi
  .cfi_def_cfa_offset 8
  add %rax, %rsi
  add %rax, %rdx
  add %rax, %rsp
  jmp *segvcatch_moved_handler(%rip)
  .cfi_endproc
  .size segvcatch_enter_moved_frame, . - segvcatch_enter_moved_frame
)");

namespace segvcatch::arch {
namespace {

constexpr uint64_t kRegistersAt = offsetof(ucontext_t, uc_mcontext.gregs);

bool code_is(uint64_t address, View bytes) {
  char code[16];
  return memory::read_some(address, code, bytes.size()) == bytes.size() && View(code, bytes.size()) == bytes;
}

// The address that a 32-bit displacement names, given the end of its instruction.
uint64_t displaced(uint64_t end) { return end + memory::get<int32_t>(end - 4); }

uint64_t past_plt_stub(uint64_t target) {
  uint64_t jump = target;
  if (code_is(jump, "\xf3\x0f\x1e\xfa")) jump += 4;  // endbr64
  if (code_is(jump, "\xf2")) jump += 1;              // bnd
  return code_is(jump, "\xff\x25") ? memory::get(displaced(jump + 6)) : target;
}

// The length of the `call r/m64` at `address`, or 0 if something else is there.
uint64_t indirect_call_length(uint64_t address) {
  uint8_t code[3] = {};
  if (!memory::read(address, code) || code[0] != 0xff || (code[1] >> 3 & 7) != 2) return 0;
  const int mode = code[1] >> 6;
  const int base = code[1] & 7;
  if (mode == 3) return 2;
  const uint64_t length = base == 4 ? 3 : 2;
  if (mode == 0) return length + ((base == 4 ? code[2] & 7 : base) == 5 ? 4 : 0);
  return length + (mode == 1 ? 1 : 4);
}

}  // namespace

bool read_context(uint64_t ucontext, Registers& registers) {
  constexpr int kPlaces[kRegisterCount] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                           REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                           REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP, REG_EFL};
  gregset_t saved;
  if (!memory::read(ucontext + kRegistersAt, saved)) return false;
  for (int i = 0; i < kRegisterCount; ++i) registers.values[i] = saved[kPlaces[i]];
  registers.complete = true;
  return true;
}

bool read_float_registers(uint64_t ucontext, FloatRegisters& registers) {
  const uint64_t saved = memory::get(ucontext + offsetof(ucontext_t, uc_mcontext.fpregs));
  return saved != 0 && memory::read(saved + offsetof(_libc_fpstate, _xmm), registers);
}

Trap read_trap(uint64_t ucontext) {
  enum : uint8_t { kBreakpoint = 3, kInvalidOpcode = 6, kStackFault = 12, kProtectionFault = 13, kPageFault = 14 };
  enum : uint8_t { kPresent = 1, kWrite = 2, kFetch = 16 };
  gregset_t saved;
  if (!memory::read(ucontext + kRegistersAt, saved)) return {};
  const auto pc = static_cast<uint64_t>(saved[REG_RIP]);
  switch (saved[REG_TRAPNO]) {
    case kBreakpoint: return {SIGTRAP, SI_KERNEL, 0, Access::kUnknown};
    case kInvalidOpcode: return {SIGILL, ILL_ILLOPN, pc, Access::kUnknown};
    case kStackFault: return {SIGBUS, SI_KERNEL, 0, Access::kUnknown};
    case kProtectionFault: return {SIGSEGV, SI_KERNEL, 0, Access::kUnknown};
    case kPageFault: break;
    default: return {};  // a division error is trap 0, which looks like no trap at all
  }
  const greg_t error = saved[REG_ERR];
  const Access data_access = (error & kWrite) != 0 ? Access::kWrite : Access::kRead;
  return {SIGSEGV, (error & kPresent) != 0 ? SEGV_ACCERR : SEGV_MAPERR, static_cast<uint64_t>(saved[REG_CR2]),
          (error & kFetch) != 0 ? Access::kExecute : data_access};
}

bool read_user_registers(View bytes, Registers& registers) {
  user_regs_struct r{};
  if (bytes.size() < sizeof r) return false;
  std::memcpy(&r, bytes.data(), sizeof r);
  registers = {{r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14,
                r.r15, r.rip, r.eflags},
               true,
               0,
               r.orig_rax + 1};
  return true;
}

bool read_traced(pid_t thread, Registers& registers) {
  char bytes[sizeof(user_regs_struct)];
  iovec into = {bytes, sizeof bytes};
  return sys::call(SYS_ptrace, PTRACE_GETREGSET, thread, NT_PRSTATUS, &into) == 0 &&
         read_user_registers({bytes, sizeof bytes}, registers);
}

bool is_signal_return(uint64_t pc) {
  return code_is(pc, View("\x48\xc7\xc0\x0f\0\0\0\x0f\x05", 9));  // mov $SYS_rt_sigreturn, %rax; syscall
}

uint64_t signal_context_at(uint64_t sp) { return sp; }

uint64_t signal_info_at(uint64_t sp) {
  // The kernel's ucontext ends with a mask of 8 bytes, where glibc's goes on.
  return sp + offsetof(ucontext_t, uc_sigmask) + sizeof(sys::SignalSet);
}

bool follows_system_call(uint64_t pc) { return code_is(pc - 2, "\x0f\x05"); }

bool follows_call(uint64_t address, uint64_t& target) {
  target = 0;
  if (code_is(address - 5, "\xe8")) target = past_plt_stub(displaced(address));
  if (code_is(address - 6, "\xff\x15")) target = memory::get(displaced(address));
  for (uint64_t length = 2; length <= 7; ++length) {
    if (indirect_call_length(address - length) == length) return true;
  }
  return target != 0;
}

uint64_t strip_signature(uint64_t return_address) { return return_address; }

void return_from_fresh_call(Registers& registers) { return_through_slot(registers, registers.sp(), false); }

void return_through_slot(Registers& registers, uint64_t slot, bool is_frame_record) {
  if (is_frame_record) registers.values[kFp] = memory::get(slot - 8);
  registers.values[kPc] = memory::get(slot);
  registers.values[kSp] = slot + 8;
}

const uint64_t* stack_of_raise(const ucontext_t& context) {
  const greg_t* saved = context.uc_mcontext.gregs;
  // The syscall instruction leaves its return address in rcx.
  return saved[REG_RCX] == saved[REG_RIP] ? reinterpret_cast<const uint64_t*>(saved[REG_RSP]) : nullptr;
}

uint64_t stack_pointer_of(const ucontext_t& context) { return context.uc_mcontext.gregs[REG_RSP]; }

void relocate_context(ucontext_t& copy, uint64_t distance) {
  fpregset_t& saved = copy.uc_mcontext.fpregs;
  if (saved != nullptr) saved = reinterpret_cast<fpregset_t>(memory::address_of(saved) + distance);
}

void set_system_call_result(ucontext_t& context, long result) { context.uc_mcontext.gregs[REG_RAX] = result; }

uint64_t thread_pointer() {
  uint64_t pointer = 0;
  asm("mov %%fs:0, %0" : "=r"(pointer));
  return pointer;
}

void write_jump(char* code, uint64_t target) {
  constexpr uint8_t kJump[] = {0x48, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xe0};  // movabs $target, %rax; jmp *%rax
  std::memcpy(code, kJump, sizeof kJump);
  std::memcpy(code + 2, &target, sizeof target);
}

// Valgrind takes four rotations that cancel out, and an exchange that does nothing, as a request.
bool is_under_valgrind() {
  const uint64_t request[6] = {kValgrindQuery};
  uint64_t depth = 0;
  asm volatile("rolq $3, %%rdi; rolq $13, %%rdi; rolq $61, %%rdi; rolq $51, %%rdi; xchgq %%rbx, %%rbx"
               : "+d"(depth)
               : "a"(request)
               : "cc", "memory");
  return depth != 0;
}

}  // namespace segvcatch::arch
