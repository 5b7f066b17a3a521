#include "hunt/slots.h"

#include <utility>

#include "safe/clock.h"
#include "safe/memory.h"

namespace segvcatch::hunt::slots {
namespace {

using pages::Method;

constexpr uint64_t kGrowthBytes = 2 << 20;
// A wider gap costs only page table entries, and catches an index that is far out.
constexpr uint64_t kLeastGapPages = 3;
constexpr size_t kSizeClasses = 128;
constexpr size_t kRemembered = 1 << 14;
constexpr int kSlotsInBatch = 64;
constexpr int kSpins = 100, kYields = 100, kSleepsBeforeDoubt = 1000;

// Sizes go in steps of a page up to 8 pages, and then in four steps to each doubling.
constexpr uint64_t pages_of(uint64_t size_class) {
  return size_class < 8 ? size_class + 1 : (size_class % 4 + 5) << (size_class / 4 - 1);
}
constexpr uint64_t class_for(uint64_t pages) {
  if (pages <= 8) return std::max<uint64_t>(pages, 1) - 1;
  const int shift = 61 - __builtin_clzll(pages - 1);
  return 4 * shift + ((pages - 1) >> shift);
}
static_assert(pages_of(class_for(9)) == 10 && pages_of(class_for(16)) == 16 && pages_of(class_for(17)) == 20);

uint64_t class_for_bytes(uint64_t bytes) { return class_for(round_up(bytes, page_size()) >> ledger.page_bits); }

uint64_t stride_of(uint64_t size_class) {
  const uint64_t pages = pages_of(size_class);
  return (pages + std::max(kLeastGapPages, pages / 4)) << ledger.page_bits;
}

// Slots by their index plus one. The last is never taken, so each change is at one end.
struct Queue {
  uint32_t head, tail;
  int64_t count;
};

struct Space {
  Method method;
  uint64_t used, limit;  // in bytes of address space
  uint64_t capacity;     // in slots
  int64_t waiting_bytes, most_waiting_bytes;
  Queue queues[kSizeClasses][2];
};

Space spaces[kZones];
Queue unchecked;  // freed slots with guard regions, as a stack
std::atomic<Slot*> remembered[kRemembered];
std::atomic<pid_t> lock_holder;  // a process

std::atomic<Slot*>& remembered_for(uint64_t address) { return remembered[mix(0, address) % kRemembered]; }
Slot* slots_of(size_t zone) { return reinterpret_cast<Slot*>(ledger.zones[zone].slots); }
uint32_t number_of(const Slot& slot) { return &slot - slots_of(slot.zone) + 1; }

// The program's own limit may come at any time, and most of it must stay the program's.
uint64_t address_space_share() { return pages::address_space_limit() / 8; }

bool grow(size_t index, uint64_t needed) {
  Zone& zone = ledger.zones[index];
  if (needed <= zone.bytes) return true;
  const uint64_t more = round_up(needed - zone.bytes, kGrowthBytes);
  if (needed > spaces[index].limit ||
      ledger.zones[kSmallZone].bytes + ledger.zones[kLargeZone].bytes + more > address_space_share() ||
      !pages::reserve(spaces[index].method, {zone.start + zone.bytes, zone.start + zone.bytes + more})) {
    return false;
  }
  store(zone.bytes, zone.bytes + more);
  return true;
}

Slot* add_slot(ZoneIndex index, uint64_t size_class) {
  Zone& zone = ledger.zones[index];
  Space& space = spaces[index];
  const uint64_t start = space.used;
  if (zone.count == space.capacity || !grow(index, start + stride_of(size_class))) return nullptr;
  store(space.used, start + stride_of(size_class));
  Slot& slot = slots_of(index)[zone.count];
  slot.first_page = start >> ledger.page_bits;
  slot.zone = index;
  slot.size_class = size_class;
  store(zone.count, zone.count + 1);
  return &slot;
}

Slot* take_oldest(ZoneIndex zone, Queue& queue, uint64_t size_class) {
  Slot* const oldest = queue.head != 0 ? &slots_of(zone)[queue.head - 1] : nullptr;
  if (oldest == nullptr || queue.head == queue.tail || oldest->next == 0) return nullptr;
  store(queue.head, oldest->next);
  --queue.count;
  if (size_class != 0) spaces[zone].waiting_bytes -= stride_of(size_class);
  return oldest;
}

// Slots of one page have allowances of their own. The other sizes share their zone's, and each keeps a part of it.
bool has_waited_enough(const Space& space, const Queue& queue, uint64_t size_class, bool is_pythons) {
  constexpr int64_t kShares = 32;
  const auto bytes = queue.count * static_cast<int64_t>(stride_of(size_class));
  if (size_class == 0) return bytes > space.most_waiting_bytes / (is_pythons ? 2 : 1);
  return space.waiting_bytes > space.most_waiting_bytes && bytes > space.most_waiting_bytes / kShares;
}

void enqueue(Slot& slot) {
  Space& space = spaces[slot.zone];
  Queue& queue = space.queues[slot.size_class][slot.is_pythons ? 1 : 0];
  const Lock lock;
  slot.next = 0;
  if (queue.tail != 0) store(slots_of(slot.zone)[queue.tail - 1].next, number_of(slot));
  store(queue.tail, number_of(slot));
  if (queue.head == 0) store(queue.head, number_of(slot));
  ++queue.count;
  if (slot.size_class != 0) space.waiting_bytes += stride_of(slot.size_class);
}

// Returns the number of the first slot of a full batch, or 0.
uint32_t add_to_batch(Slot& slot) {
  const Lock lock;
  slot.next = unchecked.head;
  store(unchecked.head, number_of(slot));
  return ++unchecked.count < kSlotsInBatch ? 0 : std::exchange(unchecked, {}).head;
}

}  // namespace

// The zones are not reserved, since a later limit on address space would count them. They grow in a part of the address
// space that the kernel comes to last.
bool start() {
  const uint64_t top = uint64_t{1} << (64 - __builtin_clzll(memory::address_of(__builtin_frame_address(0))));
  const uint64_t limit = std::min(top / 32, uint64_t{UINT32_MAX} << ledger.page_bits);
  const bool has_guard_regions = !options.avoids_guard_regions && pages::can_use_guard_regions();
  for (const ZoneIndex index : {kSmallZone, kLargeZone}) {
    Space& space = spaces[index];
    space.method = index == kSmallZone && has_guard_regions ? Method::kGuardRegions : Method::kProtection;
    space.used = kLeastGapPages << ledger.page_bits;
    space.limit = limit;
    // With their page tables and records, freed blocks then take at most an eighth of the budget.
    space.most_waiting_bytes = std::min({options.budget * 8, address_space_share() / 8, limit / 8});
    space.capacity = std::min<uint64_t>(options.budget / page_size() * (index == kSmallZone ? 8 : 2), INT32_MAX);
    ledger.zones[index] = {top / 4 + index * (top / 32), 0, pages::map_table(space.capacity * sizeof(Slot)), 0};
    if (ledger.zones[index].slots == 0) return false;
  }
  return true;
}

void after_fork() { lock_holder = 0; }

Slot& find(uint64_t address) {
  Slot* const recent = remembered_for(address).load(std::memory_order_relaxed);
  if (recent != nullptr && recent->address == address) return *recent;
  const ZoneIndex index = ledger.zones[kSmallZone].holds(address) ? kSmallZone : kLargeZone;
  Slot* const slots = slots_of(index);
  const uint64_t page = (address - ledger.zones[index].start) >> ledger.page_bits;
  return slots[find_slot_index(load(ledger.zones[index].count), page, [=](uint64_t i) { return slots[i].first_page; })];
}

void remember(Slot& slot) { remembered_for(slot.address).store(&slot, std::memory_order_relaxed); }

Method method_of(uint8_t zone) { return spaces[zone].method; }
uint64_t room_of(const Slot& slot) { return pages_of(slot.size_class) << ledger.page_bits; }
uint64_t room_for(uint64_t bytes) { return pages_of(class_for_bytes(bytes)) << ledger.page_bits; }

uint64_t start_of(const Slot& slot) {
  return ledger.zones[slot.zone].start + (uint64_t{slot.first_page} << ledger.page_bits);
}

Slot* take(ZoneIndex zone, uint64_t bytes, bool is_pythons) {
  Space& space = spaces[zone];
  if (bytes > space.limit / 2) return nullptr;
  const uint64_t size_class = class_for_bytes(bytes);
  is_pythons &= size_class == 0;
  Queue& queue = space.queues[size_class][is_pythons ? 1 : 0];
  const Lock lock;
  Slot* slot = has_waited_enough(space, queue, size_class, is_pythons) ? take_oldest(zone, queue, size_class) : nullptr;
  if (slot == nullptr) slot = add_slot(zone, size_class);
  if (slot == nullptr) slot = take_oldest(zone, queue, size_class);
  if (slot == nullptr) return nullptr;
  slot->state = State::kEmpty;
  slot->is_pythons = is_pythons;
  return slot;
}

// A guard region leaves the pages' attributes as the program has set them. Few programs set any, and then the whole
// zone is still one mapping, so one system call clears a batch of slots.
void give_back(Slot& slot) {
  if (method_of(slot.zone) == Method::kProtection) return enqueue(slot);
  uint32_t number = add_to_batch(slot);
  if (number == 0) return;
  const Zone& zone = ledger.zones[kSmallZone];
  const bool is_plain = pages::is_one_mapping({zone.start, zone.start + load(zone.bytes) - page_size()});
  while (number != 0) {
    Slot& freed = slots_of(kSmallZone)[number - 1];
    number = freed.next;
    const Range room = {start_of(freed), start_of(freed) + room_of(freed)};
    if (is_plain || pages::is_one_mapping(with_next_page(room)) || pages::reset(Method::kGuardRegions, room)) {
      enqueue(freed);
    }
  }
}

Lock::Lock() {
  for (int64_t tries = 0;; ++tries) {
    pid_t holder = 0;
    if (lock_holder.compare_exchange_strong(holder, own_pid, std::memory_order_acquire)) return;
    if (tries < kSpins) continue;
    tries < kSpins + kYields ? static_cast<void>(sys::call(SYS_sched_yield)) : clock::sleep(kMillisecond / 20);
    // A forked child may allocate before `after_fork` runs, and the thread that held the lock is not here.
    if (tries > kSpins + kYields + kSleepsBeforeDoubt && holder != sys::pid())
      lock_holder.compare_exchange_strong(holder, 0);
  }
}

Lock::~Lock() { lock_holder.store(0, std::memory_order_release); }

}  // namespace segvcatch::hunt::slots
