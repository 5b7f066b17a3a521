// The address space of guarded blocks. A freed slot waits in a queue, inaccessible, before it is used again: that costs
// no memory but its record and its page table entries.
#pragma once

#include "hunt/pages.h"
#include "hunt/state.h"

namespace segvcatch::hunt::slots {

bool start();
void after_fork();

inline bool holds(const void* block) {
  const auto address = reinterpret_cast<uint64_t>(block);
  return ledger.zones[kSmallZone].holds(address) || ledger.zones[kLargeZone].holds(address);
}
// For an address that `holds` accepts.
Slot& find(uint64_t address);
// Makes `find` quick for the address of this slot's block, for a while.
void remember(Slot& slot);

pages::Method method_of(uint8_t zone);
uint64_t start_of(const Slot& slot);
uint64_t room_of(const Slot& slot);  // in bytes; the gap that follows is never accessible
uint64_t room_for(uint64_t bytes);   // that of the slot which `take` would give
// The page after a block's or a slot's own is never the program's, so its attributes are a plain mapping's.
inline Range with_next_page(Range range) { return {range.start, range.end + page_size()}; }

// An inaccessible slot with at least this much room, or null. Python's objects have queues of their own, or their
// number would soon push out the other freed blocks.
Slot* take(ZoneIndex zone, uint64_t bytes, bool is_pythons);
void give_back(Slot& slot);

// Guards the queues and the slots' states. Nothing holds it across a fork, since other handlers of fork wait for
// threads that may be waiting for it. Each change is ordered so that a child which sees half of it only loses a slot.
class Lock {
 public:
  Lock();
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock();
};

}  // namespace segvcatch::hunt::slots
