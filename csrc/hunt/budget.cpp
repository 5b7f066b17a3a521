#include "hunt/budget.h"

#include "hunt/stacks.h"
#include "safe/memory.h"

namespace segvcatch::hunt::budget {
namespace {

// In live blocks.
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

void change(Site site, pages::Method method, int by) {
  held[site].fetch_add(by, std::memory_order_relaxed);
  memory_allowance.used.fetch_add(by, std::memory_order_relaxed);
  if (method == pages::Method::kProtection) mapping_allowance.used.fetch_add(by, std::memory_order_relaxed);
}

}  // namespace

void start() {
  // A block of any size wastes about a page. The last quarter is for stacks, and for the records of freed blocks.
  memory_allowance.total = static_cast<int64_t>(options.budget / 4 * 3 / page_size());
  // A block takes two mappings, and half of all are left to the program.
  mapping_allowance.total = static_cast<int64_t>(pages::mapping_limit() / 4);
}

Site site_of(const void* caller, uint64_t size) {
  constexpr uint64_t kExactSizes = 512;
  const uint64_t rough_size = size <= kExactSizes ? size : kExactSizes + __builtin_clzll(size);
  return static_cast<Site>(mix(mix(stacks::python_position(), memory::address_of(caller)), rough_size));
}

Count charge(Site site, pages::Method method) {
  const int64_t held_by_site = held[site].load(std::memory_order_relaxed);
  if (!memory_allowance.admits(held_by_site)) return kPastBudget;
  if (method == pages::Method::kProtection && !mapping_allowance.admits(held_by_site)) return kPastMappings;
  change(site, method, 1);
  return kGuarded;
}

uint64_t unused_bytes() { return std::max<int64_t>(memory_allowance.total - memory_allowance.used, 0) * page_size(); }

void refund(Site site, pages::Method method) { change(site, method, -1); }

}  // namespace segvcatch::hunt::budget
