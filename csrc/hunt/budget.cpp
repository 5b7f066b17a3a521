#include "hunt/budget.h"

#include "hunt/slots.h"
#include "hunt/stacks.h"
#include "safe/memory.h"

namespace segvcatch::hunt::budget {
namespace {

// In live blocks, or in their mappings.
struct Allowance {
  int64_t total;
  std::atomic<int64_t> used;

  bool admits(int64_t held_by_site) const {
    const int64_t left = total - used.load(std::memory_order_relaxed);
    if (left > total / 2) return true;
    return left > 0 && held_by_site <= left / (left > total / 8 ? 8 : 64);
  }
};

Allowance memory_allowance, mapping_allowance;
std::atomic<int32_t> held[1 << 16];  // by each site

// The block and the gap after it. The first page of a large block's gap may be a mapping of its own: see spares.h.
int64_t mappings_for(uint8_t zone) {
  if (zone == kLargeZone) return 3;
  return slots::method_of(zone) == pages::Method::kProtection ? 2 : 0;
}

void change(Site site, uint8_t zone, int by) {
  held[site].fetch_add(by, std::memory_order_relaxed);
  memory_allowance.used.fetch_add(by, std::memory_order_relaxed);
  if (const int64_t count = mappings_for(zone)) mapping_allowance.used.fetch_add(by * count, std::memory_order_relaxed);
}

}  // namespace

void start() {
  // A block of any size wastes about a page. The last quarter is for stacks, and for the records of freed blocks.
  memory_allowance.total = static_cast<int64_t>(options.budget / 4 * 3 / page_size());
  // Half of all mappings are left to the program.
  mapping_allowance.total = static_cast<int64_t>(pages::mapping_limit() / 2);
}

Site site_of(const void* caller, uint64_t size) {
  constexpr uint64_t kExactSizes = 512;
  const uint64_t rough_size = size <= kExactSizes ? size : kExactSizes + __builtin_clzll(size);
  return static_cast<Site>(mix(mix(stacks::python_position(), memory::address_of(caller)), rough_size));
}

Count charge(Site site, uint8_t zone) {
  const int64_t held_by_site = held[site].load(std::memory_order_relaxed);
  if (!memory_allowance.admits(held_by_site)) return kPastBudget;
  const int64_t mappings = mappings_for(zone);
  if (mappings != 0 && !mapping_allowance.admits(held_by_site * mappings)) return kPastMappings;
  change(site, zone, 1);
  return kGuarded;
}

uint64_t unused_bytes() { return std::max<int64_t>(memory_allowance.total - memory_allowance.used, 0) * page_size(); }

void refund(Site site, uint8_t zone) { change(site, zone, -1); }

}  // namespace segvcatch::hunt::budget
