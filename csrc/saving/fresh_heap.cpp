#include "saving/fresh_heap.h"

#include <sys/auxv.h>
#include <sys/mman.h>

#include <atomic>
#include <utility>

#include "safe/arch.h"
#include "safe/memory.h"
#include "safe/sys.h"
#include "unwind/modules.h"

namespace segvcatch::fresh_heap {
namespace {

using memory::address_of;

constexpr uint64_t kLeastBytes = 16 << 20;
constexpr size_t kAlignment = 16;

// It lies just before each block. A block's room is a power of two, and only the pages that are used cost memory.
struct Header {
  size_t order;
  void* next_free;
};

uint64_t heap_start, heap_next, heap_end;
void* free_blocks[64];
std::atomic_flag is_locked;

struct Lock {
  Lock() {
    while (is_locked.test_and_set(std::memory_order_acquire)) sys::call(SYS_sched_yield);
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() { unlock(); }
};

Header& header_of(void* block) { return static_cast<Header*>(block)[-1]; }
bool is_ours(void* block) { return address_of(block) >= heap_start && address_of(block) < heap_end; }
size_t usable_size(void* block) { return is_ours(block) ? size_t{1} << header_of(block).order : 0; }

void* allocate_aligned(size_t alignment, size_t size) {
  if (size > heap_end - heap_start || alignment > heap_end - heap_start) return nullptr;
  alignment = std::max(alignment, kAlignment);
  const size_t order = 64 - __builtin_clzll(std::max(size, kAlignment) - 1);
  const Lock lock;
  if (void* block = free_blocks[order]; block != nullptr && address_of(block) % alignment == 0) {
    free_blocks[order] = header_of(block).next_free;
    return block;
  }
  const uint64_t start = (heap_next + sizeof(Header) + alignment - 1) / alignment * alignment;
  if (start + (size_t{1} << order) > heap_end) return nullptr;
  heap_next = start + (size_t{1} << order);
  void* block = reinterpret_cast<void*>(start);
  header_of(block).order = order;
  return block;
}

int allocate_into(void** block, size_t alignment, size_t size) {
  *block = allocate_aligned(alignment, size);
  return *block != nullptr ? 0 : ENOMEM;
}

// A function's address may be only that of a stub in the executable.
uint64_t first_definition(View name) {
  uint64_t address = 0;
  size_t order = SIZE_MAX;
  for (const Module& module : modules::all()) {
    Elf64_Sym symbol = {};
    if (module.load_order - 1 >= order || !module.find_export(name, symbol) || symbol.st_shndx == SHN_UNDEF) continue;
    address = module.bias + symbol.st_value;
    order = module.load_order - 1;
  }
  return address;
}

// A jump at the function's start reaches every caller, the loader and libraries that are loaded later among them.
template <typename Function>
bool replace(View name, Function* replacement) {
  const uint64_t function = first_definition(name);
  if (function == 0) return false;
  const uint64_t page = function - function % getauxval(AT_PAGESZ);
  const uint64_t size = function + arch::kJumpBytes - page;
  if (sys::call(SYS_mprotect, page, size, PROT_READ | PROT_WRITE | PROT_EXEC) != 0) return false;
  arch::write_jump(reinterpret_cast<char*>(function), address_of(replacement));
  return true;
}

}  // namespace

bool start(uint64_t bytes) {
  for (; heap_start == 0 && bytes >= kLeastBytes; bytes /= 2) {
    const long start =
        sys::call(SYS_mmap, 0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start < 0) continue;
    heap_next = heap_start = start;
    heap_end = heap_start + bytes;
  }
  if (heap_start == 0) return false;
  // Where code cannot be changed, the old heap may still serve. In this order, any first few fit the old rest.
  static_cast<void>(replace("free", release) && replace("malloc_usable_size", usable_size) &&
                    replace("realloc", resize) && replace("malloc", allocate) && replace("calloc", allocate_zeroed) &&
                    replace("memalign", allocate_aligned) && replace("aligned_alloc", allocate_aligned) &&
                    replace("posix_memalign", allocate_into));
  return true;
}

void unlock() { is_locked.clear(std::memory_order_release); }

void* allocate(size_t size) { return allocate_aligned(kAlignment, size); }

void* allocate_zeroed(size_t count, size_t size) {
  size_t bytes = 0;
  void* block = __builtin_mul_overflow(count, size, &bytes) ? nullptr : allocate(bytes);
  return block != nullptr ? std::memset(block, 0, bytes) : nullptr;
}

void* resize(void* block, size_t size) {
  if (is_ours(block) && size <= usable_size(block)) return block;
  void* larger = allocate(size);
  if (larger == nullptr || block == nullptr) return larger;
  if (is_ours(block)) {
    std::memcpy(larger, block, usable_size(block));
  } else {
    const Lock lock;  // its size is unknown, so this copies what follows it too
    memory::forget_cache();
    memory::read_some(address_of(block), larger, size);
  }
  release(block);
  return larger;
}

void release(void* block) {
  if (!is_ours(block)) return;
  const Lock lock;
  header_of(block).next_free = std::exchange(free_blocks[header_of(block).order], block);
}

}  // namespace segvcatch::fresh_heap
