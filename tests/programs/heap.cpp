// Uses and misuses the heap, for the tests of `segvcatch hunt`. Every argument and result is a long.
#include <alloca.h>
#include <malloc.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <random>
#include <thread>
#include <vector>

#define EXPORT extern "C" __attribute__((noipa))
#define REQUIRE(condition) \
  if (!(condition)) return __LINE__

namespace {

template <typename T>
T* opaque(T* pointer) {
  asm volatile("" : "+r"(pointer) : : "memory");
  return pointer;
}

bool is_aligned(void* block, size_t alignment) { return reinterpret_cast<uintptr_t>(opaque(block)) % alignment == 0; }

bool holds_only(const void* block, size_t size, char value) {
  const char* bytes = opaque(static_cast<const char*>(block));
  return size == 0 || (bytes[0] == value && memcmp(bytes, bytes + 1, size - 1) == 0);
}

struct alignas(256) Aligned {
  char bytes[512];
};

}  // namespace

EXPORT void* make(long size) { return opaque(malloc(size)); }
EXPORT void* make_zeroed(long size) { return opaque(calloc(size, 1)); }
EXPORT void* make_aligned(long size, long alignment) { return opaque(aligned_alloc(alignment, size)); }
EXPORT void* make_array(long size) { return opaque(new char[size]); }
EXPORT void* make_aligned_object() { return opaque(new Aligned); }
EXPORT void* resize(void* block, long size) { return opaque(realloc(block, size)); }
EXPORT void* drop(void* block) { return free(block), opaque(block); }
EXPORT void* drop_aligned_object(Aligned* object) { return delete object, opaque(object); }
EXPORT void store(volatile char* block, long offset) { block[offset] = 0; }
EXPORT long load(volatile char* block, long offset) { return block[offset]; }

EXPORT void churn(long size, long count) {
  while (count-- > 0) drop(make(size));
}

static std::atomic<long> churners;
EXPORT void churn_for_ever() {
  for (++churners;;) churn(24, 1);
}
EXPORT long count_churners() { return churners; }

EXPORT void pile_up(long size, long count) {
  while (count-- > 0) memset(make(size), 1, size);
}

EXPORT void drop_in_thread(void* block) {
  std::thread([block] { opaque(drop(block)); }).join();
}

// Frames of each shape: with a size that varies, with a realigned stack, and with both.
EXPORT void* make_below_alloca(long size) { return opaque(alloca(size)), opaque(make(size)); }
EXPORT void* make_below_realigned(long size) {
  Aligned local;
  return opaque(&local), opaque(make_below_alloca(size));
}
EXPORT void* make_below_both(long size) {
  Aligned local;
  return opaque(&local), opaque(alloca(size)), opaque(make_below_realigned(size));
}
EXPORT void* make_deep(long depth) { return opaque(depth == 0 ? make(16) : make_deep(depth - 1)); }

// The functions below are correct. Each returns 0, or the line of what failed.

EXPORT long keeps_promises() {
  for (const size_t size : {0, 1, 13, 16, 100, 4095, 4096, 4097, 40'000, 300'000, 5'000'000}) {
    for (int round = 0; round < 2; ++round) {  // the second may get the first one's memory
      void* block = make_zeroed(size);
      REQUIRE(is_aligned(block, 16) && holds_only(block, size, 0) && malloc_usable_size(block) >= size);
      memset(block, 7, malloc_usable_size(block));
      block = resize(block, 2 * size + 1);
      REQUIRE(is_aligned(block, 16) && holds_only(block, size, 7));
      block = resize(block, size / 2 + 1);
      REQUIRE(holds_only(block, size / 2, 7));
      errno = EDOM;
      drop(block);
      REQUIRE(errno == EDOM);
    }
    for (size_t alignment = 8; alignment <= 2 << 20; alignment *= 8) {
      void* block = nullptr;
      REQUIRE(posix_memalign(&block, alignment, size) == 0);
      for (void* each : {block, memalign(alignment, size), make_aligned(size, alignment)}) {
        REQUIRE(each != nullptr && is_aligned(each, alignment));
        drop(memset(each, 7, malloc_usable_size(each)));
      }
    }
    for (void* block : {valloc(size), pvalloc(size)}) {
      REQUIRE(is_aligned(block, getpagesize()));
      drop(memset(block, 7, size));
    }
  }
  void* block = nullptr;
  REQUIRE(posix_memalign(&block, 24, 8) == EINVAL && posix_memalign(&block, 4, 8) == EINVAL);
  REQUIRE(make(-1) == nullptr && make(1L << 50) == nullptr && errno == ENOMEM);
  volatile size_t half = SIZE_MAX / 2 + 2;
  REQUIRE(opaque(calloc(half, 2)) == nullptr);
  block = memset(make(8), 7, 8);
  REQUIRE(resize(block, 1L << 50) == nullptr && holds_only(block, 8, 7) && resize(block, 0) == nullptr);
  REQUIRE(is_aligned(make_aligned_object(), alignof(Aligned)) && malloc_usable_size(nullptr) == 0);
  block = valloc(getpagesize());
  mlock(block, getpagesize());
  drop(block);
  REQUIRE(mprotect(valloc(getpagesize() + 100), getpagesize(), PROT_NONE) == 0);  // and it is never freed
  return 0;
}

// Threads free each other's blocks, while the main one forks children that allocate too.
EXPORT long survives_threads_and_forks(long forks) {
  std::atomic<long*> shared[64] = {};
  std::atomic<bool> is_done{false}, is_sound{true};
  const auto swap_one = [&](std::minstd_rand& random) {
    const long size = sizeof(long) + random() % (random() % 8 == 0 ? 100'000 : 300);
    long* block = static_cast<long*>(memset(make(size), size % 100, size));
    *block = size;
    block = shared[random() % 64].exchange(block);
    if (block != nullptr && !holds_only(block + 1, *block - sizeof(long), *block % 100)) is_sound = false;
    drop(block);
  };
  std::vector<std::thread> threads;
  for (int seed = 1; seed <= 4; ++seed) {
    threads.emplace_back([&, seed] {
      for (std::minstd_rand random(seed); !is_done;) swap_one(random);
    });
  }
  std::minstd_rand random;
  for (int status = 0; forks > 0 && is_sound; --forks) {
    if (fork() == 0) {
      for (int i = 0; i < 100; ++i) swap_one(random);
      _exit(!is_sound);
    }
    if (wait(&status) < 0 || status != 0) is_sound = false;
  }
  is_done = true;
  for (std::thread& thread : threads) thread.join();
  REQUIRE(is_sound);
  return 0;
}

// POSIX forbids malloc in a handler, but profilers and loggers do it.
EXPORT long survives_signals(long count) {
  static std::atomic<long> handled;
  signal(SIGALRM, [](int) { drop(make(24)), ++handled; });
  itimerval timer = {{0, 200}, {0, 200}};
  REQUIRE(setitimer(ITIMER_REAL, &timer, nullptr) == 0);
  while (handled < count) drop(make(100));
  timer = {};
  return setitimer(ITIMER_REAL, &timer, nullptr);
}
