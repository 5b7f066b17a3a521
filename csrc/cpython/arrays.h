// What a NumPy array or a torch tensor says of itself. Its elements are never read.
#pragma once

#include "cpython/objects.h"

namespace segvcatch::cpython {

struct Array {
  static constexpr size_t kMaxDimensions = 64;  // NumPy 2's limit

  TextBuffer<64> dtype;  // either is empty if unknown
  TextBuffer<32> device;
  bool has_shape = false;  // a nested tensor has none, and symbolic sizes are not numbers
  size_t dimensions = 0;
  int64_t shape[kMaxDimensions] = {};

  // Where the elements lie, if there are any and they lie at fixed strides.
  bool has_buffer = false;
  uint64_t address = 0;  // of the first
  uint64_t start = 0;
  uint64_t end = 0;
  int64_t item_size = 0;
  int64_t storage_bytes = -1;  // of a tensor

  // Reads `dimensions` sizes. Returns how many elements that makes, or -1 if they make no sense.
  int64_t read_shape(uint64_t sizes);
  // Sets the buffer, given the shape and the item size. Each of `strides` counts steps of `stride_unit` bytes.
  void locate(uint64_t first_element, uint64_t strides, int64_t stride_unit);
};

bool is_array(Object object);  // by its type alone
// Returns false for any other object, and for one whose fields do not fit together.
bool read_array(Object object, Array& array);

// Reads NumPy's whole numbers too.
bool read_any_int(Object object, int64_t& value);

}  // namespace segvcatch::cpython
