#include "capture/hunted_block.h"

#include "safe/memory.h"
#include "safe/target.h"
#include "unwind/modules.h"

namespace segvcatch {
namespace {

using hunt::Slot;
using hunt::State;
using memory::get;

// Code may read a freed block in aligned pieces, or start at a header in front of it.
constexpr uint64_t kNearFreedBytes = 64;

uint64_t distance(const Slot& slot, uint64_t address) {
  if (address < slot.address) return slot.address - address;
  return address < slot.address + slot.size ? 0 : address - (slot.address + slot.size) + 1;
}

// A stray access lands in the gap between two slots, or in a slot whose block is gone. Past that, any block is a guess.
Slot find_nearest(const hunt::Ledger& ledger, const hunt::Zone& zone, uint64_t address) {
  const auto at = [&](uint64_t index) { return get<Slot>(zone.slots + index * sizeof(Slot)); };
  const uint64_t index = hunt::find_slot_index(zone.count, (address - zone.start) >> ledger.page_bits,
                                               [&](uint64_t i) { return at(i).first_page; });
  Slot nearest{};
  for (uint64_t i = index - std::min<uint64_t>(index, 1); i < std::min(index + 2, zone.count); ++i) {
    const Slot slot = at(i);
    const bool may_be =
        slot.state == State::kLive || (slot.state == State::kFreed && distance(slot, address) <= kNearFreedBytes);
    if (may_be && (nearest.state == State::kEmpty || distance(slot, address) < distance(nearest, address))) {
      nearest = slot;
    }
  }
  return nearest;
}

hunt::Misuse find_misuse(const Hunted& hunted, const Fault& fault) {
  const hunt::Zone* zone = hunted.zone_of(fault.address);
  if (fault.signal != SIGSEGV || fault.was_sent() || zone == nullptr) return {};
  const Slot slot = find_nearest(hunted.ledger, *zone, fault.address);
  // The program itself has protected a live block, or has jumped into one.
  if (slot.state == State::kEmpty || (slot.state == State::kLive && distance(slot, fault.address) == 0)) return {};
  return {slot.state == State::kFreed ? hunt::Error::kUseAfterFree : hunt::Error::kOverflow, hunt::FoundAt::kAccess, 0,
          static_cast<int64_t>(fault.address - slot.address), slot};
}

}  // namespace

const hunt::Zone* Hunted::zone_of(uint64_t address) const {
  for (const hunt::Zone& zone : ledger.zones) {
    if (is_hunted() && zone.holds(address)) return &zone;
  }
  return nullptr;
}

void Hunted::load() {
  *this = {};
  for (const Module& module : modules::all()) {
    Elf64_Sym symbol{};
    if (file_name(module.path) == hunt::kLibraryName && module.find_export(hunt::kLedgerSymbol, symbol)) {
      ledger = get<hunt::Ledger>(module.bias + symbol.st_value);
      if (is_hunted()) return;
    }
  }
}

void Hunted::find_block(const Event& crash, const Fault& fault) {
  if (!is_hunted()) return;
  misuse = fault.signal == SIGABRT && ledger.misuse.thread == crash.thread ? ledger.misuse : find_misuse(*this, fault);
  if (has_block() && ledger.job_counts != 0 && target.is_own()) {
    __atomic_fetch_add(reinterpret_cast<uint64_t*>(ledger.job_counts) + hunt::kErrors, 1, __ATOMIC_RELAXED);
  }
}

Text& Hunted::add_summary(Text& text) const {
  constexpr const char* kWords[] = {"", "Overflow of", "Use after free of", "Double free of", "Damaged padding around"};
  text.add(kWords[static_cast<size_t>(misuse.error) % std::size(kWords)]).add(" a block of ");
  text.digits(misuse.block.size, 10).add(" bytes at ").hex(misuse.block.address);
  return misuse.error != hunt::Error::kDoubleFree ? text.add(", at offset ").number(misuse.offset) : text;
}

}  // namespace segvcatch
