// Preloaded, it notes each allocation and each mutex that is taken after `watch`, in memory that outlives the process.
#include <dlfcn.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

extern "C" {
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);
void __libc_free(void*);

static char* notes;

static void note(const char* name) {
  if (notes != nullptr && strlen(notes) < 1000) strcat(notes, name);
}

void watch(char* shared_page, void (*work)()) {
  notes = shared_page;
  work();
}

void* malloc(size_t size) { return note("malloc "), __libc_malloc(size); }
void* calloc(size_t count, size_t size) { return note("calloc "), __libc_calloc(count, size); }
void* realloc(void* block, size_t size) { return note("realloc "), __libc_realloc(block, size); }
void* memalign(size_t alignment, size_t size) { return note("memalign "), __libc_memalign(alignment, size); }
void free(void* block) { note("free "), __libc_free(block); }

void* mmap(void* address, size_t size, int protection, int flags, int fd, off_t offset) {
  note("mmap ");
  return reinterpret_cast<void*>(syscall(SYS_mmap, address, size, protection, flags, fd, offset));
}

int pthread_mutex_lock(pthread_mutex_t* mutex) {
  static auto* real = reinterpret_cast<int (*)(pthread_mutex_t*)>(dlsym(RTLD_NEXT, "pthread_mutex_lock"));
  return note("lock "), real(mutex);
}
}
