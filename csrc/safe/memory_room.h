// How much more memory this process and its children can use before the kernel kills something.
#pragma once

#include <cstdint>

namespace segvcatch {

struct MemoryRoom {
  // The least that the machine or any cgroup above the process has left, counting clean page cache as free.
  // UINT64_MAX if none of them can be read.
  uint64_t bytes = UINT64_MAX;
  uint64_t cgroup_limit = 0;      // of the cgroup that has that little left; 0 if it is the machine
  bool has_cgroup_limit = false;  // also one that leaves more than the machine does
};

MemoryRoom find_machine_memory_room();  // leaves the cgroups out
MemoryRoom find_memory_room();
inline uint64_t memory_room() { return find_memory_room().bytes; }

// How many processes the kernel has killed in the nearest cgroup that counts them; -1 if none does.
int64_t count_oom_kills();

}  // namespace segvcatch
