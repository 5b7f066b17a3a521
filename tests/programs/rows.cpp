// Misuses the heap in ways that only `segvcatch hunt` sees.
#include <Python.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <vector>

// Every function keeps its own frame and its own name.
#define EXPORT extern "C" __attribute__((noipa, optimize("no-optimize-sibling-calls")))

EXPORT char* make_row(long bytes) { return static_cast<char*>(calloc(1, bytes)); }
EXPORT char* grow_row(char* row, long bytes) { return static_cast<char*>(realloc(row, bytes)); }
EXPORT void evict_row(char* row) { free(row); }
EXPORT void flush_row(char* row) { free(row); }
EXPORT void fill_row(char* row, long bytes) { memset(row, 1, bytes); }
EXPORT long load_row(int file, char* row, long bytes) { return read(file, row, bytes); }
EXPORT int read_row(volatile char* row, long index) { return row[index]; }

EXPORT long sum_of_cells(const long* cells, const long* indexes, long count) {
  long sum = 0;
  for (long i = 0; i < count; ++i) sum += cells[indexes[i]];
  return sum;
}

static std::vector<long> samples;

EXPORT long* add_sample(long value) {
  samples.push_back(value);
  return &samples.back();
}

EXPORT void drop_first_item(PyObject* list) { Py_DECREF(PyList_GET_ITEM(list, 0)); }
