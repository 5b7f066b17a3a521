// Makes pages accessible and inaccessible. Nothing here changes errno.
#pragma once

#include <cstdint>

namespace segvcatch::hunt {

struct Range {
  uint64_t start, end;

  uint64_t size() const { return end - start; }
};

namespace pages {

enum class Method : uint8_t {
  kGuardRegions,  // marks in the page tables, from Linux 6.13: any number of them fit in one mapping
  kProtection,    // two mappings for each accessible range
};

// Whether guard regions work here, and whether their writable mapping would be free of charge.
bool can_use_guard_regions();
uint64_t mapping_limit();
uint64_t address_space_limit();
uint64_t data_limit();  // on writable private mappings

// Zeroed memory for the allocator's own tables, which costs a page only where it is used. Returns 0 if there is none.
uint64_t map_table(uint64_t bytes);

// Maps inaccessible pages at exactly this address, unless something is there.
bool reserve(Method method, Range range);
// Pages that were closed then read as zeros.
bool open(Method method, Range range);
// Also frees their memory. With guard regions, what the program has set on them stays.
bool close(Method method, Range range);
// Closes them by mapping them anew, which drops all that the program has set on them.
bool reset(Method method, Range range);
// Makes them inaccessible without mapping them anew, so that `open` joins them to their neighbours again.
bool protect(Range range);
// The kernel splits a mapping wherever its pages differ in advice, protection, locks, keys, policy or file, and joins
// neighbours that are alike. So a block that shares one with a page of ours has none of those. The page after the
// range must be mapped.
bool is_one_mapping(Range range);
// Moves them without copying, and leaves nothing mapped in their place.
bool move(Range range, uint64_t start);
// Faults them in with one call.
void populate(Range range);
void prefer_huge_pages(Range range);

bool is_readable(uint64_t address);

}  // namespace pages
}  // namespace segvcatch::hunt
