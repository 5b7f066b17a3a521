// A library with a few different bugs, for the tests of grouping. PADDING stands for the edits before a rebuild.
#include <unistd.h>

#include <cassert>

extern "C" int omp_get_thread_num();

#define NOINLINE __attribute__((noinline))
static int* volatile nowhere;
static volatile int sink;

#ifdef PADDING
extern "C" int padding(int n) {
  for (int i = 0; i < n; i++) sink = sink * 3 + i;
  return sink;
}
#endif

static inline void store(int value) { *nowhere = value; }
static inline void clear() { nowhere[1] = 0; }
NOINLINE static void pack_rows() { store(1); sink = 1; }
NOINLINE static void pack_columns() { store(2); sink = 2; }

NOINLINE static int descend(int depth) {
  if (depth == 0) pack_rows(); else sink = descend(depth - 1);
  return sink;
}

NOINLINE static int pong(int depth);
NOINLINE static int ping(int depth) { sink = pong(depth + 1); return sink; }
NOINLINE static int pong(int depth) { sink = ping(depth + 2); return sink; }

extern "C" {
void pack(int columns) { if (columns) pack_columns(); else pack_rows(); sink = 0; }
void nested(int depth) { sink = descend(depth); }
void inlined(int which) { if (which) store(3); else clear(); sink = 0; }
void check(int size) { assert(size > 0); assert(size < 10); }
#ifdef _OPENMP
// The other member either still works or already waits for the team.
void on_team_member(int member, int other_waits) {
#pragma omp parallel num_threads(2)
  if (omp_get_thread_num() == member) { usleep(50000); pack_rows(); } else if (!other_waits) pause();
  sink = 0;
}
#endif
void overflow(int offset) {
  static_cast<volatile char*>(__builtin_alloca(offset + 1))[0] = 0;
  sink = ping(0);
}
}
