// malloc and its relatives. C++'s operators new and delete call these, in every runtime and with any alignment.
#include <malloc.h>

#include <cstdlib>
#include <cstring>

#include "hunt/blocks.h"
#include "hunt/next.h"

using namespace segvcatch::hunt;

namespace {

// Larger blocks stay with the allocator that they came from, which may grow them in place.
constexpr size_t kLargestAdoptedBytes = 32 << 10;

NextAllocator<void*(size_t, size_t)> next_calloc("calloc"), next_aligned_alloc("aligned_alloc"),
    next_memalign("memalign");
NextAllocator<void*(void*, size_t)> next_realloc("realloc");
NextAllocator<void(void*)> next_free("free");
NextAllocator<int(void**, size_t, size_t)> next_posix_memalign("posix_memalign");
NextAllocator<void*(size_t)> next_valloc("valloc");
NextAllocator<size_t(void*)> next_usable_size("malloc_usable_size");

__attribute__((always_inline)) inline void* guarded(size_t size, Function function, size_t alignment) {
  if (!options.guards_malloc || !blocks::is_sampled()) return nullptr;
  // The next allocator answers a bad alignment in its own way.
  if (alignment == 0 || (alignment & (alignment - 1)) != 0) return nullptr;
  return blocks::allocate_sampled(
      {size, function, __builtin_return_address(0), function == Function::kCalloc, alignment});
}

// An old dlsym calls calloc, and does without if that fails.
__attribute__((noinline, cold)) bool find_calloc() {
  if (this_thread.is_inside) return false;
  const Inside inside;
  return next_calloc.get() != nullptr;
}

// Once the hunt starts, libc's symbols lead to the functions below.
__attribute__((constructor(101))) void find_next_allocator() {
  find_calloc();
  find_all(next_malloc, next_realloc, next_free, next_usable_size, next_posix_memalign, next_aligned_alloc,
           next_memalign, next_valloc);
}

}  // namespace

SEGVCATCH_EXPORT void* malloc(size_t size) noexcept {
  void* const block = guarded(size, Function::kMalloc, blocks::kAlignment);
  return block != nullptr ? block : next_malloc(size);
}

SEGVCATCH_EXPORT void* calloc(size_t count, size_t size) noexcept {
  size_t bytes = 0;
  if (!__builtin_mul_overflow(count, size, &bytes)) {
    if (void* const block = guarded(bytes, Function::kCalloc, blocks::kAlignment)) return block;
  }
  return next_calloc.is_known() || find_calloc() ? next_calloc(count, size) : nullptr;
}

SEGVCATCH_EXPORT void free(void* block) noexcept {
  if (slots::holds(block)) return blocks::release(block, Function::kFree);
  if (block != nullptr) next_free(block);
}

SEGVCATCH_EXPORT void* realloc(void* block, size_t size) noexcept {
  if (slots::holds(block)) {
    if (size == 0) {
      blocks::release(block, Function::kRealloc);
      return nullptr;
    }
    const auto unguarded = [](void* /*context*/, size_t bytes) { return next_malloc(bytes); };
    return blocks::reallocate(block, {size, Function::kRealloc, __builtin_return_address(0)}, unguarded, nullptr);
  }
  if (block != nullptr && (size == 0 || size > kLargestAdoptedBytes)) return next_realloc(block, size);
  void* const moved = guarded(size, Function::kRealloc, blocks::kAlignment);
  if (moved == nullptr) return next_realloc(block, size);
  if (block != nullptr) {
    const size_t old_size = next_usable_size(block);
    std::memcpy(moved, block, size < old_size ? size : old_size);
    next_free(block);
  }
  return moved;
}

SEGVCATCH_EXPORT int posix_memalign(void** result, size_t alignment, size_t size) noexcept {
  void* const block = alignment >= sizeof(void*) ? guarded(size, Function::kPosixMemalign, alignment) : nullptr;
  if (block == nullptr) return next_posix_memalign(result, alignment, size);
  *result = block;
  return 0;
}

SEGVCATCH_EXPORT void* aligned_alloc(size_t alignment, size_t size) noexcept {
  void* const block = guarded(size, Function::kAlignedAlloc, alignment);
  return block != nullptr ? block : next_aligned_alloc(alignment, size);
}

SEGVCATCH_EXPORT void* memalign(size_t alignment, size_t size) noexcept {
  void* const block = guarded(size, Function::kMemalign, alignment);
  return block != nullptr ? block : next_memalign(alignment, size);
}

SEGVCATCH_EXPORT void* valloc(size_t size) noexcept {
  void* const block = guarded(size, Function::kValloc, page_size());
  return block != nullptr ? block : next_valloc(size);
}

// Exactly what was asked for, so a program that fills it leaves the padding alone.
SEGVCATCH_EXPORT size_t malloc_usable_size(void* block) noexcept {
  return slots::holds(block) ? blocks::size_of(block) : next_usable_size(block);
}
