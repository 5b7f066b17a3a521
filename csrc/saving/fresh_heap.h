// An allocator for the copy of a crashed process, whose own heap may be damaged, or locked by a thread that is gone.
// Blocks of the old heap are never freed, so they stay as the crash left them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace segvcatch::fresh_heap {

// Takes the place of malloc and its like, with at most that much address space. Needs the safe reader.
bool start(uint64_t bytes);
void unlock();  // after a thread was lost

void* allocate(size_t size);
void* allocate_zeroed(size_t count, size_t size);
void* resize(void* block, size_t size);
void release(void* block);

}  // namespace segvcatch::fresh_heap
