// The target's memory map.
#pragma once

#include "safe/text.h"

namespace segvcatch {

struct Mapping {
  uint64_t start;
  uint64_t end;
  uint64_t offset;
  uint64_t inode;
  View path;  // NUL-terminated; empty for anonymous memory
  char permissions[4];
  bool deleted;

  bool readable() const { return permissions[0] == 'r'; }
  bool executable() const { return permissions[2] == 'x'; }
  bool has_file() const { return starts_with(path, "/"); }
  // Reading a GPU's or a network card's memory can hang, or change what the device does.
  bool is_device() const;
};

namespace maps {

// Twice the kernel's default limit, vm.max_map_count.
using Mappings = List<Mapping, 1 << 17>;

void clear();
bool load();                                       // from /proc, but for a core's; returns false if there is none
bool add_line(View line);                          // a line of /proc/PID/maps; returns false once there is no room
void add(Mapping mapping);                         // in any order; ignored if it overlaps another
void name(uint64_t address, const char* literal);  // the anonymous mapping that holds it

const Mappings& all();
const Mapping* find(uint64_t address);
const Mapping* at_or_above(uint64_t address);
bool is_executable(uint64_t address);

}  // namespace maps
}  // namespace segvcatch
