// What differs between processors. arch_x86_64.cpp and arch_aarch64.cpp implement it. All of it may be used in a
// signal handler; addresses are read through the safe reader.
#pragma once

#include <elf.h>
#include <ucontext.h>

#include "safe/text.h"

namespace segvcatch {

namespace arch {

// Registers are numbered as DWARF and libunwind number them, and named as rust-minidump names them.
#if defined(__x86_64__)
constexpr View kName = "amd64";
constexpr View kLibunwindPrefix = "_Ux86_64_";
constexpr const char* kRegisterNames[] = {"rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8",
                                          "r9",  "r10", "r11", "r12", "r13", "r14", "r15", "rip", "eflags"};
// The low halves of the registers that pass floating-point arguments. They are not named "xmm0", so that nobody takes
// them for the whole register.
constexpr const char* kFloatRegisterNames[] = {"xmm0lo", "xmm1lo", "xmm2lo", "xmm3lo",
                                               "xmm4lo", "xmm5lo", "xmm6lo", "xmm7lo"};
constexpr int kFp = 6, kSp = 7, kPc = 16, kReturnAddress = 16;
constexpr int kCalleeSaved[] = {3, 6, 12, 13, 14, 15};
constexpr uint64_t kRedZone = 128;
constexpr uint64_t kReturnAddressBytes = 8;  // that a call puts on the stack
constexpr uint64_t kSystemCallBytes = 2;
constexpr uint32_t kJumpSlot = R_X86_64_JUMP_SLOT, kGlobalData = R_X86_64_GLOB_DAT, kPointer = R_X86_64_64;
constexpr uint64_t kThreadIdOffset = 0x2d0;  // in glibc's struct pthread
constexpr uint64_t kTlsVectorOffset = 8;     // from the thread pointer
#elif defined(__aarch64__)
constexpr View kName = "arm64";
constexpr View kLibunwindPrefix = "_Uaarch64_";
constexpr const char* kRegisterNames[] = {"x0",  "x1",  "x2",  "x3",  "x4",  "x5",  "x6",  "x7",  "x8",
                                          "x9",  "x10", "x11", "x12", "x13", "x14", "x15", "x16", "x17",
                                          "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26",
                                          "x27", "x28", "fp",  "lr",  "sp",  "pc",  "cpsr"};
constexpr const char* kFloatRegisterNames[] = {"d0", "d1", "d2", "d3", "d4", "d5", "d6", "d7"};
constexpr int kFp = 29, kSp = 31, kPc = 32, kReturnAddress = 30;
constexpr int kCalleeSaved[] = {19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30};
constexpr uint64_t kRedZone = 0;
constexpr uint64_t kReturnAddressBytes = 0;
constexpr uint64_t kSystemCallBytes = 4;
constexpr uint32_t kJumpSlot = R_AARCH64_JUMP_SLOT, kGlobalData = R_AARCH64_GLOB_DAT, kPointer = R_AARCH64_ABS64;
constexpr uint64_t kThreadIdOffset = 0xd0;
constexpr uint64_t kTlsVectorOffset = 0;
#else
#error "segvcatch captures on x86_64 and aarch64"
#endif

constexpr uint64_t kValgrindQuery = 0x1001;  // the client request RUNNING_ON_VALGRIND
constexpr int kRegisterCount = std::size(kRegisterNames);
constexpr int kFloatRegisterCount = std::size(kFloatRegisterNames);

}  // namespace arch

struct Registers {
  uint64_t values[arch::kRegisterCount];
  bool complete;           // false if only the PC and the stack pointer are known
  uint64_t fault_context;  // of a fault's registers: the ucontext_t that also has the floating-point ones
  uint64_t call_plus_one;  // the system call that the thread was in, where the kernel gives that beside the registers

  uint64_t pc() const { return values[arch::kPc]; }
  uint64_t sp() const { return values[arch::kSp]; }
};

struct VectorRegister {
  uint64_t low, high;
};
using FloatRegisters = VectorRegister[arch::kFloatRegisterCount];

enum class Access : uint8_t { kUnknown, kRead, kWrite, kExecute };

// What the processor recorded of a thread's latest fault. It stays in every later signal context of that thread.
struct Trap {
  int signal;  // 0 if there was none
  int code;
  uint64_t address;
  Access access;
};

namespace arch {

bool read_context(uint64_t ucontext, Registers& registers);
// Only for a context that the kernel wrote: getcontext() does not save these.
bool read_float_registers(uint64_t ucontext, FloatRegisters& registers);
Trap read_trap(uint64_t ucontext);
// The kernel's struct user_regs_struct, as ptrace and a core give it.
bool read_user_registers(View bytes, Registers& registers);
bool read_traced(pid_t thread, Registers& registers);

// Whether `pc` is the code that a signal handler returns to, and where that finds the kernel's records.
bool is_signal_return(uint64_t pc);
uint64_t signal_context_at(uint64_t sp);
uint64_t signal_info_at(uint64_t sp);

bool follows_system_call(uint64_t pc);
// Whether a call ends at `address`. `target` is where it goes, past any PLT stub, or 0 if a register decides.
bool follows_call(uint64_t address, uint64_t& target);
uint64_t strip_signature(uint64_t return_address);

// Each turns `registers` into the caller's.
void return_from_fresh_call(Registers& registers);
void return_through_slot(Registers& registers, uint64_t slot, bool is_frame_record);

// The stack of a thread that a signal met on its way out of a system call, or null. Needs no safe reader.
const uint64_t* stack_of_raise(const ucontext_t& context);
uint64_t stack_pointer_of(const ucontext_t& context);
// Corrects the pointers into itself that a signal frame has, once it has been copied `distance` further.
void relocate_context(ucontext_t& copy, uint64_t distance);
// For a SIGSYS handler: makes the trapped system call return `result`.
void set_system_call_result(ucontext_t& context, long result);
uint64_t thread_pointer();
bool is_under_valgrind();

// Overwrites writable code with a jump that keeps a call's arguments.
constexpr size_t kJumpBytes = 16;  // at most; functions start at least this far apart
void write_jump(char* code, uint64_t target);

// These two are in assembly, and take their arguments in the order that suits it.
extern "C" void segvcatch_call_on_stack(void* argument, void* stack_top, void (*function)(void*));
extern "C" long segvcatch_clone(int (*function)(void*), void* stack_top, long flags, void* cleared_at_exit,
                                void* argument);

inline void call_on_stack(void (*function)(void*), void* argument, void* stack_top) {
  segvcatch_call_on_stack(argument, stack_top, function);
}
// Returns the new task's id or -errno. Before glibc 2.25, libc's clone overwrites the calling thread's own id when
// the two share memory.
inline long clone(int (*function)(void*), void* argument, void* stack_top, long flags,
                  void* cleared_at_exit = nullptr) {
  return segvcatch_clone(function, stack_top, flags, cleared_at_exit, argument);
}

}  // namespace arch
}  // namespace segvcatch
