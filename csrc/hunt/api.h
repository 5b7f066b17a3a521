// How a Python process turns the preloaded allocator on. Until then it only passes calls on to the next allocator.
// The allocator knows no version of Python: all that it needs of one comes through here.
#pragma once

#include "cpython/layout.h"
#include "hunt/ledger.h"

namespace segvcatch::hunt {

constexpr char kApiSymbol[] = "segvcatch_hunt_api";

struct Options {
  uint64_t budget;
  uint64_t sample;  // one block in this many is guarded
  uint64_t min_size, max_size;
  uint64_t slack;  // bytes after each block that may be read
  bool guards_starts;
  bool guards_malloc;
  bool avoids_guard_regions;
  const char* packages;     // separated by commas; empty for all
  const char* counts_file;  // which the job's processes share
};

struct Python {
  PythonLayout layout;
  PythonRuntime runtime;
  uint64_t evaluator_size;
  void* (*thread_state)();  // of the calling thread; null if it has none
};

// The layout of Python's PyMemAllocatorEx.
struct PythonAllocator {
  void* context;
  void* (*malloc)(void* context, size_t size);
  void* (*calloc)(void* context, size_t count, size_t size);
  void* (*realloc)(void* context, void* block, size_t size);
  void (*free)(void* context, void* block);
};

// The layout of NumPy's PyDataMemAllocator.
struct NumpyAllocator {
  void* context;
  void* (*malloc)(void* context, size_t size);
  void* (*calloc)(void* context, size_t count, size_t size);
  void* (*realloc)(void* context, void* block, size_t size);
  void (*free)(void* context, void* block, size_t size);
};

struct Api {
  uint64_t version;
  // Returns false if there is no address space. Only the first call does anything.
  bool (*start)(const Options& options, const Python& python);
  // Each puts the guarding functions in place of the given ones, which still serve the blocks that are not guarded.
  void (*wrap_python_allocator)(PythonAllocator& allocator, bool is_for_objects);
  void (*wrap_numpy_allocator)(NumpyAllocator& allocator);
  // While a thread imports an installed package, its blocks are not guarded. Returns the earlier value.
  bool (*set_importing)(bool is_importing);
  // Another code object may get the address of this one.
  void (*forget_code)(const void* code);
  // Python is about to free the other threads' frames, though they may be running.
  void (*stop_reading_other_threads)();
  void* (*next_malloc)();  // the function that serves the blocks that are not guarded
};

}  // namespace segvcatch::hunt
