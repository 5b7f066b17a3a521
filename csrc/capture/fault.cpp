#include "capture/fault.h"

#include "safe/memory.h"
#include "safe/signals.h"
#include "unwind/walker.h"

namespace segvcatch {
namespace {

constexpr int kMaxHandlerFrames = 96;  // a JVM's error report is the deepest, at about 15

bool is_memory_signal(int signal) { return signal == SIGSEGV || signal == SIGBUS; }

Fault describe(const siginfo_t& info, uint64_t context, const Registers& registers) {
  Fault fault = {info.si_signo, info.si_code, 0, Access::kUnknown, 0, 0, 0, false, registers};
  fault.registers.fault_context = context;
  if (fault.was_sent()) {
    fault.sender = info.si_pid;
    fault.sender_uid = info.si_uid;
    return fault;
  }
  fault.address = memory::address_of(info.si_addr);
  if (fault.signal == SIGSYS) fault.system_call = info.si_syscall;
  if (is_memory_signal(fault.signal) && fault.code != SI_KERNEL) {
    fault.access = fault.address == registers.pc() ? Access::kExecute : arch::read_trap(context).access;
  }
  return fault;
}

bool is_own_raise(const Event& crash, const Fault& fault) { return fault.was_sent() && fault.sender == crash.pid; }

// Takes the fault from the processor's record of it, for a context whose siginfo is lost.
bool recover_from_trap(uint64_t context, const Registers& registers, Fault& fault) {
  const Trap trap = arch::read_trap(context);
  const bool same_signal = trap.signal == fault.signal || (trap.access != Access::kUnknown && fault.signal == SIGBUS);
  if (!same_signal || arch::follows_system_call(registers.pc())) return false;
  const int code = trap.signal == fault.signal ? trap.code : static_cast<int>(BUS_ADRERR);
  fault = {fault.signal, code, trap.address, trap.access, 0, 0, 0, true, registers};
  fault.registers.fault_context = context;
  return true;
}

// For a handler without SA_SIGINFO the kernel leaves whatever was on the stack in the siginfo's place.
bool is_real_siginfo(const siginfo_t& info, uint64_t context, const Registers& registers) {
  if (!signals::is_fatal(info.si_signo) || signals::code_name(info.si_signo, info.si_code).empty()) return false;
  if (info.si_code <= 0) return info.si_errno == 0 && info.si_pid >= 0 && (info.si_code != SI_USER || info.si_pid > 0);
  const uint64_t address = memory::address_of(info.si_addr);
  if (!is_memory_signal(info.si_signo)) return address == registers.pc() || info.si_code == SI_KERNEL;
  const Trap trap = arch::read_trap(context);
  return trap.signal == 0 || trap.address == address;
}

void find_original_fault(const Event& crash, Fault& fault) {
  Walker walker(fault.registers);
  for (int depth = 0; depth < kMaxHandlerFrames; ++depth) {
    const uint64_t sp = walker.registers().sp();
    if (!walker.step()) return;
    if (walker.trust() != Trust::kContext) continue;
    const uint64_t context = arch::signal_context_at(sp);
    const auto info = memory::get<siginfo_t>(arch::signal_info_at(sp));
    if (is_real_siginfo(info, context, walker.registers())) {
      fault = describe(info, context, walker.registers());
      fault.relayed = true;
    } else if (is_own_raise(crash, fault)) {
      recover_from_trap(context, walker.registers(), fault);
    }
  }
}

// The kernel's frame for a handler that has returned still lies below the stack pointer. Returns its context, or 0.
uint64_t find_finished_handler(const Registers& registers) {
  constexpr uint64_t kLargestFrame = 16 << 10;  // with the state of AMX or SVE
  constexpr uint64_t kAlignment = 16;
  for (uint64_t below = kAlignment; below < kLargestFrame; below += kAlignment) {
    const uint64_t sp = registers.sp() / kAlignment * kAlignment - below;
    Registers saved{};
    if (arch::read_context(arch::signal_context_at(sp), saved) &&
        std::equal(saved.values, saved.values + arch::kPc + 1, registers.values)) {
      return arch::signal_context_at(sp);
    }
  }
  return 0;
}

}  // namespace

void Fault::add_type(Text& text) const {
  const View name = signals::code_name(signal, code);
  text.add(signals::name(signal)).add(" / ");
  name.empty() ? text.number(code) : text.add(name);
}

void find_fault(const Event& crash, Fault& fault) {
  const Delivery& delivery = crash.delivery;
  fault = {delivery.signal, SI_TKILL, 0, Access::kUnknown, crash.pid, 0, 0, false, {}};
  fault.registers.values[arch::kPc] = delivery.handler_return;
  fault.registers.values[arch::kSp] = delivery.handler_stack;
  siginfo_t info = {};
  Registers registers{};
  if (memory::read(delivery.info, info) && info.si_signo == delivery.signal &&
      arch::read_context(crash.context, registers)) {
    fault = describe(info, crash.context, registers);
    // A handler that raises its own signal while that is blocked returns first. The signal then arrives at the
    // faulting instruction.
    if (is_own_raise(crash, fault) && fault.code == SI_TKILL) recover_from_trap(crash.context, registers, fault);
  } else if (delivery.by_kernel) {
    fault = describe(*reinterpret_cast<const siginfo_t*>(delivery.info), 0, {});
  }
  find_original_fault(crash, fault);
}

void find_fault_in_core(const Event& crash, const Registers& registers, Fault& fault) {
  fault = describe(*reinterpret_cast<const siginfo_t*>(crash.delivery.info), 0, registers);
  if (is_own_raise(crash, fault) && fault.code == SI_TKILL)
    recover_from_trap(find_finished_handler(registers), registers, fault);
  find_original_fault(crash, fault);
}

}  // namespace segvcatch
