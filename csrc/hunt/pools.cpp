#include "hunt/pools.h"

#include "hunt/blocks.h"

namespace segvcatch::hunt::pools {
namespace {

// The context stays the wrapped allocator's, so a thread that sees half of the change makes a valid call.
template <typename Allocator, Function kAllocating, Function kMoving>
struct Wrapper {
  static inline Allocator next;

  static constexpr bool kIsNumpys = std::is_same_v<Allocator, NumpyAllocator>;

  // If the pool turns to malloc, the block is not considered a second time.
  template <typename Call>
  static void* allocate(blocks::Request request, Call unguarded) {
    if (!blocks::is_sampled()) return unguarded();
    if (!kIsNumpys && request.size == 0) request.size = 1;  // as Python promises
    request.prefers_huge_pages = kIsNumpys;                 // as NumPy does
    if (void* const block = blocks::allocate_sampled(request)) return block;
    const Inside inside;
    return unguarded();
  }

  static void* malloc(void* context, size_t size) {
    return allocate({size, kAllocating, __builtin_return_address(0)}, [=] { return next.malloc(context, size); });
  }

  static void* calloc(void* context, size_t count, size_t size) {
    const auto unguarded = [=] { return next.calloc(context, count, size); };
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes)) return unguarded();
    return allocate({bytes, kIsNumpys ? Function::kCalloc : kAllocating, __builtin_return_address(0), true}, unguarded);
  }

  static void* realloc(void* context, void* block, size_t size) {
    const auto unguarded = [=] { return next.realloc(context, block, size); };
    if (block == nullptr) return allocate({size, kMoving, __builtin_return_address(0)}, unguarded);
    if (!is_ours(block)) return unguarded();
    return blocks::reallocate(block, {size != 0 ? size : 1, kMoving, __builtin_return_address(0)}, next.malloc,
                              context);
  }

  template <typename... Size>
  static void free(void* context, void* block, Size... size) {
    is_ours(block) ? blocks::release(block, Function::kFree) : next.free(context, block, size...);
  }

  // The wrapped allocator may have got a block from malloc, and have put a header of its own in front of it.
  static bool is_ours(const void* block) {
    const auto address = reinterpret_cast<uint64_t>(block);
    return slots::holds(block) && slots::find(address).address == address;
  }

  static void wrap(Allocator& allocator) {
    if (next.malloc != nullptr) return;
    next = allocator;
    store(allocator.free, static_cast<decltype(allocator.free)>(free));
    store(allocator.realloc, realloc);
    store(allocator.calloc, calloc);
    store(allocator.malloc, malloc);
  }
};

}  // namespace

void wrap_python(PythonAllocator& allocator, bool is_for_objects) {
  using ForObjects = Wrapper<PythonAllocator, Function::kPyObjectMalloc, Function::kPyObjectRealloc>;
  using ForBuffers = Wrapper<PythonAllocator, Function::kPyMemMalloc, Function::kPyMemRealloc>;
  is_for_objects ? ForObjects::wrap(allocator) : ForBuffers::wrap(allocator);
}

void wrap_numpy(NumpyAllocator& allocator) {
  Wrapper<NumpyAllocator, Function::kMalloc, Function::kRealloc>::wrap(allocator);
}

}  // namespace segvcatch::hunt::pools
