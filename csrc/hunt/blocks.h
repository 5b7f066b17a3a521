// Guarded blocks. Each ends as near to an inaccessible page as its alignment allows, and the rest of its pages is
// padding that is checked when it is freed. Nothing here changes errno.
#pragma once

#include "hunt/slots.h"

namespace segvcatch::hunt::blocks {

constexpr size_t kAlignment = 16;  // of malloc

struct Request {
  size_t size;
  Function function;
  const void* caller;
  bool is_zeroed = false;
  size_t alignment = kAlignment;  // a power of two
  uint8_t moves = 0;
  bool prefers_huge_pages = false;
};

void* allocate_sampled(const Request& request);

// All that a block costs if it is not sampled, or if the process is not hunted.
inline bool is_sampled() { return is_hunting.load(std::memory_order_relaxed) && --this_thread.until_sample <= 0; }

// Null if this block is not to be guarded.
inline void* allocate(const Request& request) { return is_sampled() ? allocate_sampled(request) : nullptr; }

// For a block that `slots::holds`. They abort if it is not live, or if its padding is damaged.
void release(void* block, Function function);
// It always moves, so that a stale pointer faults. `next_malloc` serves if the new block is not to be guarded.
void* reallocate(void* block, const Request& request, void* (*next_malloc)(void* context, size_t size), void* context);

size_t size_of(const void* block);
// Where an access that starts at this address would first fault.
uint64_t first_inaccessible(uint64_t address);
// Aborts if a live block's padding is damaged.
void check_all();

}  // namespace segvcatch::hunt::blocks
