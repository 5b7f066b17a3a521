#include <sys/ptrace.h>
#include <sys/uio.h>

#include "safe/arch.h"
#include "safe/memory.h"
#include "safe/sys.h"
#include "safe/target.h"

// Keeps the old stack pointer in x29, and says so to debuggers.
asm(R"(
  .text
  .balign 4
  .globl segvcatch_call_on_stack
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
  blr x2
  mov sp, x29
  ldp x29, x30, [sp], 16
  .cfi_def_cfa sp, 0
  .cfi_restore x29
  .cfi_restore x30
  ret
  .cfi_endproc
  .size segvcatch_call_on_stack, . - segvcatch_call_on_stack
)");

asm(R"(
  .text
  .balign 4
  .globl segvcatch_clone
  .hidden segvcatch_clone
  .type segvcatch_clone, %function
segvcatch_clone:
  mov x9, x0
  mov x10, x4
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
  mov x0, x10
  blr x9
  mov x8, 94  // exit_group
  svc 0
  brk 0
  .size segvcatch_clone, . - segvcatch_clone
)");

// See safe/signal_frame.cpp. x29 points to a frame record at the top of the kernel's frame, so it moves too.
asm(R"(
  .text
  .balign 4
  .globl segvcatch_enter_moved_frame
  .hidden segvcatch_enter_moved_frame
  .type segvcatch_enter_moved_frame, %function
segvcatch_enter_moved_frame:
  .cfi_startproc
  hint 34  // bti c
  stp x29, x30, [sp, -48]!
  .cfi_def_cfa_offset 48
  .cfi_offset x29, -48
  .cfi_offset x30, -40
  stp x0, x1, [sp, 16]
  str x2, [sp, 32]
  mov x0, x1
  mov x1, x2
  add x2, sp, 48
  bl segvcatch_move_frame
  mov x9, x0
  ldp x0, x1, [sp, 16]
  ldr x2, [sp, 32]
  ldp x29, x30, [sp], 48
  .cfi_def_cfa_offset 0
  .cfi_restore x29
  .cfi_restore x30
  add x1, x1, x9
  add x2, x2, x9
  add x29, x29, x9
  add sp, sp, x9
  adrp x16, segvcatch_moved_handler
  ldr x16, [x16, :lo12:segvcatch_moved_handler]
  br x16
  .cfi_endproc
  .size segvcatch_enter_moved_frame, . - segvcatch_enter_moved_frame
)");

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

// Records of further state follow the registers in a signal's context.
struct RecordHeader {
  uint32_t magic, size;
};
constexpr int kMaxRecords = 16;

// The address of a record's contents, or 0 if there is none of that kind.
uint64_t find_record(uint64_t ucontext, uint32_t magic) {
  RecordHeader record{};
  uint64_t at = ucontext + offsetof(ucontext_t, uc_mcontext.__reserved);
  for (int i = 0; i < kMaxRecords && memory::read(at, record) && record.magic != 0; ++i, at += record.size) {
    if (record.magic == magic) return at + sizeof record;
  }
  return 0;
}

// The exception syndrome.
uint64_t read_syndrome(uint64_t ucontext) {
  constexpr uint32_t kSyndromeRecord = 0x45535201;
  const uint64_t record = find_record(ucontext, kSyndromeRecord);
  return record != 0 ? memory::get(record) : 0;
}

}  // namespace

bool read_context(uint64_t ucontext, Registers& registers) {
  registers.complete = memory::read(ucontext + offsetof(ucontext_t, uc_mcontext.regs), registers.values);
  return registers.complete;
}

bool read_float_registers(uint64_t ucontext, FloatRegisters& registers) {
  constexpr uint32_t kFloatRecord = 0x46508001;
  constexpr uint64_t kStatusAndControlBytes = 8;
  const uint64_t record = find_record(ucontext, kFloatRecord);
  return record != 0 && memory::read(record + kStatusAndControlBytes, registers);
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

bool read_user_registers(View bytes, Registers& registers) {
  registers.complete = bytes.size() >= sizeof registers.values;
  if (registers.complete) std::memcpy(registers.values, bytes.data(), sizeof registers.values);
  return registers.complete;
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
  return x30 & ~target.signature_bits;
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

uint64_t stack_pointer_of(const ucontext_t& context) { return context.uc_mcontext.sp; }

// Long SVE registers do not fit in the context, and a record points to where they are.
void relocate_context(ucontext_t& copy, uint64_t distance) {
  constexpr uint32_t kExtraRecord = 0x45585401;
  uint64_t at = memory::address_of(copy.uc_mcontext.__reserved);
  for (int i = 0; i < kMaxRecords; ++i) {
    const RecordHeader record = *reinterpret_cast<const RecordHeader*>(at);
    if (record.magic == kExtraRecord) *reinterpret_cast<uint64_t*>(at + sizeof record) += distance;
    if (record.magic == kExtraRecord || record.magic == 0) return;
    at += record.size;
  }
}

void set_system_call_result(ucontext_t& context, long result) { context.uc_mcontext.regs[0] = result; }

uint64_t thread_pointer() { return memory::address_of(__builtin_thread_pointer()); }

// Valgrind takes four rotations that cancel out, and a move that does nothing, as a request.
bool is_under_valgrind() {
  const uint64_t request[6] = {kValgrindQuery};
  register uint64_t depth asm("x3") = 0;
  register const uint64_t* address asm("x4") = request;
  asm volatile("ror x12, x12, 3; ror x12, x12, 13; ror x12, x12, 51; ror x12, x12, 61; orr x10, x10, x10"
               : "+r"(depth)
               : "r"(address)
               : "cc", "memory");
  return depth != 0;
}

void write_jump(char* code, uint64_t target) {
  const uint64_t words[] = {0xd61f0200'58000050, target};  // ldr x16, .+8; br x16
  std::memcpy(code, words, sizeof words);
  __builtin___clear_cache(code, code + sizeof words);
}

}  // namespace segvcatch::arch
