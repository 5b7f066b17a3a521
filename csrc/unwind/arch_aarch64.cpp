#include <sys/ptrace.h>
#include <sys/uio.h>

#include "safe/memory.h"
#include "safe/sys.h"
#include "unwind/arch.h"

// Keeps the old stack pointer in x29, and says so to debuggers.
asm(R"(
  .text
  .balign 4
  .hidden segvcatch_call_on_stack
  .type segvcatch_call_on_stack, %function
segvcatch_call_on_stack:
  .cfi_startproc
  stp x29, x30, [sp, -16]!
  mov x29, sp
  .cfi_def_cfa x29, 16
  .cfi_offset x29, -16
  .cfi_offset x30, -8
  mov sp, x1
  blr x0
  mov sp, x29
  ldp x29, x30, [sp], 16
  .cfi_def_cfa sp, 0
  .cfi_restore x29
  .cfi_restore x30
  ret
  .cfi_endproc
  .size segvcatch_call_on_stack, . - segvcatch_call_on_stack
)");
extern "C" void segvcatch_call_on_stack(void (*function)(), void* stack_top);

asm(R"(
  .text
  .balign 4
  .hidden segvcatch_clone
  .type segvcatch_clone, %function
segvcatch_clone:
  mov x9, x0
  mov x0, x2
  mov x4, x3
  mov x2, 0
  mov x3, 0
  mov x8, 220  // clone
  svc 0
  cbz x0, 1f
  ret
1:
  mov x29, 0
  blr x9
  mov x8, 94  // exit_group
  svc 0
  brk 0
  .size segvcatch_clone, . - segvcatch_clone
)");
extern "C" long segvcatch_clone(int (*function)(), void* stack_top, long flags, void* cleared_at_exit);

namespace segvcatch::arch {
namespace {

constexpr uint32_t kSystemCall = 0xd4000001;  // svc 0

uint32_t instruction_at(uint64_t address) { return memory::get<uint32_t>(address); }

int64_t sign_extend(uint64_t value, int bits) { return static_cast<int64_t>(value << (64 - bits)) >> (64 - bits); }

// A stub is: adrp x16, page; ldr x17, [x16, offset]; add; br x17.
uint64_t past_plt_stub(uint64_t target) {
  constexpr uint32_t kBranchTarget = 0xd503245f;  // bti c
  const uint64_t stub = instruction_at(target) == kBranchTarget ? target + 4 : target;
  const uint32_t adrp = instruction_at(stub);
  const uint32_t load = instruction_at(stub + 4);
  if ((adrp & 0x9f00001f) != 0x90000010 || (load & 0xffc003ff) != 0xf9400211) return target;
  const int64_t pages = sign_extend((adrp >> 5 & 0x7ffff) << 2 | (adrp >> 29 & 3), 21);
  return memory::get((stub & ~uint64_t{0xfff}) + pages * 4096 + uint64_t{load >> 10 & 0xfff} * 8);
}

// The exception syndrome, which the kernel keeps in one of the records that follow the registers.
uint64_t read_syndrome(uint64_t ucontext) {
  constexpr uint32_t kSyndromeRecord = 0x45535201;
  constexpr int kMaxRecords = 16;
  struct {
    uint32_t magic, size;
  } record{};
  uint64_t at = ucontext + offsetof(ucontext_t, uc_mcontext.__reserved);
  for (int i = 0; i < kMaxRecords && memory::read(at, record) && record.magic != 0; ++i, at += record.size) {
    if (record.magic == kSyndromeRecord) return memory::get(at + sizeof record);
  }
  return 0;
}

}  // namespace

bool read_context(uint64_t ucontext, Registers& registers) {
  registers.complete = memory::read(ucontext + offsetof(ucontext_t, uc_mcontext.regs), registers.values);
  return registers.complete;
}

Trap read_trap(uint64_t ucontext) {
  enum : uint8_t { kInstructionAbort = 0x20, kDataAbort = 0x24, kWrite = 0x40, kPermissionFault = 0x0c };
  const uint64_t syndrome = read_syndrome(ucontext);
  const uint64_t kind = syndrome >> 26 & 0x3f;
  if (kind != kInstructionAbort && kind != kDataAbort) return {};
  const Access data_access = (syndrome & kWrite) != 0 ? Access::kWrite : Access::kRead;
  return {SIGSEGV, (syndrome & 0x3c) == kPermissionFault ? SEGV_ACCERR : SEGV_MAPERR,
          memory::get(ucontext + offsetof(ucontext_t, uc_mcontext.fault_address)),
          kind == kInstructionAbort ? Access::kExecute : data_access};
}

bool read_traced(pid_t thread, Registers& registers) {
  iovec into = {registers.values, sizeof registers.values};
  registers.complete = sys::call(SYS_ptrace, PTRACE_GETREGSET, thread, NT_PRSTATUS, &into) == 0;
  return registers.complete;
}

bool is_signal_return(uint64_t pc) {
  constexpr uint32_t kLoadNumber = 0xd2801168;  // mov x8, SYS_rt_sigreturn
  return instruction_at(pc) == kLoadNumber && instruction_at(pc + 4) == kSystemCall;
}

uint64_t signal_context_at(uint64_t sp) { return sp + sizeof(siginfo_t); }
uint64_t signal_info_at(uint64_t sp) { return sp; }

bool follows_system_call(uint64_t pc) { return instruction_at(pc - 4) == kSystemCall; }

bool follows_call(uint64_t address, uint64_t& target) {
  target = 0;
  if (address % 4 != 0) return false;
  const uint32_t call = instruction_at(address - 4);
  if ((call & 0xfc000000) == 0x94000000) target = past_plt_stub(address - 4 + sign_extend(call, 26) * 4);  // bl
  return target != 0 || (call & 0xfefff000) == 0xd63f0000;  // blr, and its forms that check a signature
}

uint64_t strip_signature(uint64_t return_address) {
  register uint64_t x30 asm("x30") = return_address;
  asm("hint 7" : "+r"(x30));  // xpaclri, which does nothing on a processor without pointer authentication
  return x30;
}

void return_from_fresh_call(Registers& registers) {
  registers.values[kPc] = strip_signature(registers.values[kReturnAddress]);
}

// A return address is saved only as part of a frame record, and compilers put that record at the bottom of the
// frame. So the caller's own record is the best guess at its stack pointer.
void return_through_slot(Registers& registers, uint64_t slot, bool /*is_frame_record*/) {
  constexpr uint64_t kLargestFrame = 1 << 20;
  const uint64_t outer_record = memory::get(slot - 8);
  registers.values[kFp] = outer_record;
  registers.values[kPc] = registers.values[kReturnAddress] = strip_signature(memory::get(slot));
  registers.values[kSp] = outer_record > slot && outer_record - slot < kLargestFrame ? outer_record : slot + 8;
}

const uint64_t* stack_of_raise(const ucontext_t& context) {
  const uint64_t number = context.uc_mcontext.regs[8];
  const bool is_raise = number == SYS_tgkill || number == SYS_rt_sigprocmask;  // before glibc 2.34, the second
  return is_raise ? reinterpret_cast<const uint64_t*>(context.uc_mcontext.sp) : nullptr;
}

void set_system_call_result(ucontext_t& context, long result) { context.uc_mcontext.regs[0] = result; }

uint64_t thread_pointer() { return memory::address_of(__builtin_thread_pointer()); }

void call_on_stack(void (*function)(), void* stack_top) { segvcatch_call_on_stack(function, stack_top); }

long clone(int (*function)(), void* stack_top, long flags, void* cleared_at_exit) {
  return segvcatch_clone(function, stack_top, flags, cleared_at_exit);
}

}  // namespace segvcatch::arch
