// Reads the records of `segvcatch hunt`'s allocator, to find the block that a crash is about.
#pragma once

#include "capture/fault.h"
#include "hunt/ledger.h"

namespace segvcatch {

struct Hunted {
  hunt::Ledger ledger;  // a copy
  hunt::Misuse misuse;

  bool is_hunted() const { return ledger.version == hunt::kVersion; }
  bool has_block() const { return misuse.error != hunt::Error::kNone; }
  // Null unless the address lies among the guarded blocks.
  const hunt::Zone* zone_of(uint64_t address) const;

  // The modules are loaded.
  void load();
  // Also tells `segvcatch hunt` if there is one.
  void find_block(const Event& crash, const Fault& fault);
  // "Use after free of a block of 64 bytes at 0x200000003fc0, at offset 8"
  Text& add_summary(Text& text) const;
};

}  // namespace segvcatch
