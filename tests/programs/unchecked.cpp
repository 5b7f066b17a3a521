// A library that trusts its callers, for `segvcatch why`.
#include <alloca.h>
#include <pthread.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

int* volatile nowhere;
volatile long sink;

struct Work {
  const double* values;
  long count;
};

}  // namespace

extern "C" {

void fault() { *nowhere = 1; }

void histogram(const double* values, long count) {
  for (long i = 0; i < count; ++i) {
    if (std::isnan(values[i])) *nowhere = 1;
  }
}

void histogram_on_a_thread(const double* values, long count) {
  Work work = {values, count};
  pthread_t thread = 0;
  const auto run = [](void* given) -> void* {
    usleep(20000);  // until the caller waits
    histogram(static_cast<Work*>(given)->values, static_cast<Work*>(given)->count);
    return nullptr;
  };
  pthread_create(&thread, nullptr, run, &work);
  pthread_join(thread, nullptr);
}

void tally(const long* labels, long count, long classes) {
  auto* volatile counts = static_cast<long*>(calloc(classes, sizeof(long)));
  for (long i = 0; i < count; ++i) static_cast<volatile long*>(counts)[labels[i]] = -1;
  free(counts);
}

void refuse_777(const long* labels, long count, long /*classes*/) {
  for (long i = 0; i < count; ++i) {
    if (labels[i] == 777) *nowhere = 1;
  }
}

void copy_to_stack(const char* bytes, long count) {
  auto* copy = static_cast<volatile char*>(alloca(count));
  for (long i = count - 1; i >= 0; i -= 512) copy[i] = bytes[i];
}

void fault_if_long(long count) {
  if (count > 5000) fault();
}

void fault_unless_set(const char* variable) {
  if (getenv(variable) == nullptr) fault();
}

void not_thread_safe() {
  static int* volatile shared;
  int own = 0;
  shared = &own;
  usleep(500);
  *shared = 1;
  shared = nullptr;
}

// Its race overflows the stack until the file exists, and then gives a null pointer.
void not_thread_safe_either(const char* marker) {
  static volatile long calls;
  const long own = calls = calls + 1;
  usleep(500);
  if (calls == own) return;
  if (access(marker, F_OK) == 0) fault();
  for (;;) *static_cast<volatile char*>(alloca(512)) = 0;
}

// With a second thread, glibc holds its arena's lock when it aborts.
void free_twice() {
  void* volatile block = malloc(5000);
  void* volatile fence = malloc(5000);
  free(block);
  free(block);
  free(fence);
}

void write_then_fault(const char* path) {
  if (FILE* file = fopen(path, "a")) {
    fputc('x', file);
    fclose(file);
  }
  fault();
}

void fault_on_file(const char* path) {
  if (FILE* file = fopen(path, "r"); file != nullptr && fgetc(file) == '!') fault();
}

void erase_then_fault(char* bytes) {
  const bool is_bad = bytes[0] == '!';
  bytes[0] = '.';
  if (is_bad) fault();
}

}  // extern "C"

#ifdef FAULTS_AS_IT_LOADS
__attribute__((constructor)) static void start() { *nowhere = 1; }
#endif
