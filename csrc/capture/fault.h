// What went wrong first. If another handler ran and then raised a signal, that is the fault which called it.
#pragma once

#include <signal.h>

#include "capture/event.h"
#include "safe/arch.h"

namespace segvcatch {

struct Fault {
  int signal;
  int code;
  uint64_t address;  // of a fault
  Access access;
  pid_t sender;  // of a signal that was sent
  uid_t sender_uid;
  int system_call;
  bool relayed;
  Registers registers;

  bool was_sent() const { return code <= 0; }
  void add_type(Text& text) const;  // "SIGSEGV / SEGV_MAPERR"
};

// Each step only improves on the last, so `fault` is usable even if this is abandoned halfway.
void find_fault(const Event& crash, Fault& fault);
// `registers` are those with which the crashing thread died.
void find_fault_in_core(const Event& crash, const Registers& registers, Fault& fault);

}  // namespace segvcatch
