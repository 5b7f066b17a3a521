#include "hunt/spares.h"

#include <utility>

#include "hunt/budget.h"

namespace segvcatch::hunt::spares {
namespace {

constexpr size_t kMaxSpares = 256;

// The slot is stored last and cleared first: see slots::Lock.
struct Kept {
  Spare spare;
  uint64_t age;
};

Kept kept[kMaxSpares];
uint64_t last_age;

Spare remove(Kept& entry) {
  const Spare spare = entry.spare;
  store(entry.spare.slot, nullptr);
  return spare;
}

// If there is no room, it removes the oldest and returns that.
Spare add_or_make_room(const Spare& spare, uint64_t most_bytes) {
  const slots::Lock lock;
  Kept* unused = nullptr;
  Kept* oldest = nullptr;
  uint64_t bytes = spare.pages.size();
  for (Kept& entry : kept) {
    if (entry.spare.slot == nullptr) {
      unused = &entry;
      continue;
    }
    bytes += entry.spare.pages.size();
    if (oldest == nullptr || entry.age < oldest->age) oldest = &entry;
  }
  if (unused == nullptr || bytes > most_bytes) return oldest != nullptr ? remove(*oldest) : Spare{};
  unused->spare.pages = spare.pages;
  unused->age = ++last_age;
  store(unused->spare.slot, spare.slot);
  return {};
}

void discard(const Spare& spare) {
  if (pages::close(pages::Method::kProtection, slots::with_next_page(spare.pages))) slots::give_back(*spare.slot);
}

}  // namespace

void keep_pages_of(const Slot& slot, Range pages) {
  const uint64_t most_bytes = budget::unused_bytes() / 4;
  if (slot.zone != kLargeZone || pages.size() > most_bytes) return;
  const Range moved = slots::with_next_page(pages);
  if (!pages::open(pages::Method::kProtection, {pages.end, moved.end}) || !pages::is_one_mapping(moved)) return;
  pages::open(pages::Method::kGuardRegions, pages);  // the program's own guard regions do not split a mapping
  Slot* const next = slots::take(kLargeZone, slots::room_of(slot), false);
  if (next == nullptr) return;
  const uint64_t start = slots::start_of(*next) + (pages.start - slots::start_of(slot));
  const Spare spare = {next, {start, start + pages.size()}};
  next->has_huge_pages = slot.has_huge_pages;
  if (!pages::move(moved, start)) return discard(spare);
  for (Spare old{}; (old = add_or_make_room(spare, most_bytes)).slot != nullptr;) discard(old);
}

Spare take(uint64_t bytes, bool has_huge_pages) {
  const uint64_t room = slots::room_for(bytes);
  const slots::Lock lock;
  Kept* best = nullptr;
  for (Kept& entry : kept) {
    const uint64_t size = entry.spare.pages.size();
    const Slot* const slot = entry.spare.slot;
    if (size < bytes || size > room || slot == nullptr) continue;
    if (slots::room_of(*slot) != room || slot->has_huge_pages != has_huge_pages) continue;
    // The newest is the likeliest to be in the processor's cache.
    if (best == nullptr || std::pair(size, best->age) < std::pair(best->spare.pages.size(), entry.age)) best = &entry;
  }
  return best != nullptr ? remove(*best) : Spare{};
}

}  // namespace segvcatch::hunt::spares
