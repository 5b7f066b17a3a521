// Reads pandas' objects by way of the NumPy and Arrow arrays that they keep their values in.
#include "cpython/arrays.h"

namespace segvcatch::cpython {
namespace {

using memory::get;

// A Cython class does not say where its fields are, so one is found by what it holds.
template <typename Test>
Object find_field(Object instance, Test test) {
  constexpr uint64_t kLargest = 16 * kWord;
  const uint64_t size = std::min(get(type_of(instance) + layout.type.basic_size), kLargest);
  for (uint64_t at = layout.object.header_bytes; type_of(instance) != 0 && at < size; at += kWord) {
    if (const Object field = get(instance + at); !is_freed(field) && test(field)) return field;
  }
  return 0;
}

// A frame's manager is a Cython class, and a series' a plain one.
Object find_part(Object manager, View name, View type) {
  const Object attribute = attribute_of(manager, name);
  return attribute != 0 ? attribute : find_field(manager, [type](Object field) { return has_type_named(field, type); });
}

// Of a NumPy array, or of an extension array that is built on one or on Arrow's. Negative if unknown.
int64_t count_values(Object values) {
  for (const Object inner : {values, attribute_of(values, "_data"), find_field(values, is_ndarray)}) {
    if (Array array; is_ndarray(inner) && read_ndarray(inner, array) && array.dimensions == 1) return array.shape[0];
  }
  Array array;
  return read_arrow_chunks(attribute_of(values, "_pa_array"), array) ? array.shape[0] : -1;
}

int64_t count_labels(Object index) {
  if (const Object range = attribute_of(index, "_range"); has_type_named(range, "range")) {
    int64_t length = 0;  // follows the start, the stop and the step
    return read_int(get(range + layout.object.header_bytes + 3 * kWord), length) ? length : -1;
  }
  const Object levels = attribute_of(index, "_codes");
  return count_values(levels != 0 ? item_of(levels, 0) : attribute_of(index, "_data"));
}

// An extension array's numbers may be codes, or lie under a mask, so it gives only its length.
bool read_column(Object values, int64_t length, Array& array) {
  if (length < 0) return false;
  if (is_ndarray(values)) return read_ndarray(values, array) && array.dimensions == 1 && array.shape[0] == length;
  array.set_shape({length});
  return true;
}

struct Manager {
  Object blocks;
  Object axes;  // a frame's columns, and then the rows

  explicit Manager(Object owner) {
    const Object manager = attribute_of(owner, "_mgr");
    blocks = find_part(manager, "blocks", "tuple");
    axes = find_part(manager, "axes", "list");
  }

  bool has_axes(int64_t count) const { return blocks != 0 && axes != 0 && size_of(axes) == count; }
  int64_t length(int64_t axis) const { return count_labels(item_of(axes, axis)); }
  Object ndarray(int64_t block) const { return find_field(item_of(blocks, block), is_ndarray); }
};

}  // namespace

bool read_pandas_index(Object index, Array& array) {
  return read_column(attribute_of(index, "_data"), count_labels(index), array);
}

bool read_pandas_series(Object series, Array& array) {
  const Manager manager(series);
  return manager.has_axes(1) && read_column(manager.ndarray(0), manager.length(0), array);
}

bool read_pandas_frame(Object frame, Array& array) {
  const Manager manager(frame);
  if (!manager.has_axes(2) || manager.length(0) < 0 || manager.length(1) < 0) return false;
  array.set_shape({manager.length(1), manager.length(0)});
  int64_t other_columns = array.shape[1];  // than those of the first block's dtype
  for (int64_t i = 0; i < std::min<int64_t>(size_of(manager.blocks), Array::kMaxBlocks); ++i) {
    const Object values = manager.ndarray(i);
    Array block;
    if (values == 0) continue;
    if (!read_ndarray(values, block) || block.dimensions != 2 || block.shape[1] != array.shape[0]) return false;
    if (array.block_count == 0) array.dtype.add(block.dtype.view());
    if (array.dtype.view() == block.dtype.view()) other_columns -= std::min(block.shape[0], other_columns);
    array.blocks[array.block_count++] = values;
  }
  if (other_columns != 0) array.dtype.clear();
  return true;
}

}  // namespace segvcatch::cpython
