#include "cpython/arrays.h"

#include "cpython/tensors.h"

namespace segvcatch::cpython {
namespace {

using memory::get;

// What follows the object header, in NumPy 1 and 2 alike. It is part of NumPy's ABI.
struct ArrayFields {
  uint64_t data;
  int32_t dimensions;
  uint64_t sizes;
  uint64_t strides;
  Object base;
  Object dtype;
};

struct DtypeFields {
  Object scalar_type;
  char kind;
  char code;
  char byte_order;
  int32_t number;
  // NumPy 2 has 64 bits of flags in place of these two, and leaves the upper half of them 0.
  int32_t item_size_in_1;
  int32_t alignment_in_1;
  int64_t item_size_in_2;
};

bool is_ndarray(Object object) { return base_named(type_of(object), "numpy.ndarray") != 0; }

// As str(dtype) gives it, but for the unit of a time and the fields of a record.
void add_dtype_name(const DtypeFields& dtype, int64_t item_size, Text& name) {
  constexpr int32_t kFirstUserType = 256;
  constexpr int64_t kCharacterBytes = 4;
  const bool is_swapped = dtype.byte_order == '>';
  if (dtype.kind == 'T') {
    name.add("StringDType");
  } else if (dtype.number >= kFirstUserType || dtype.number < 0) {
    add_type_name(dtype.scalar_type, name);
  } else if (dtype.kind == 'U') {
    name.add(is_swapped ? ">U" : "<U").number(item_size / kCharacterBytes);
  } else if (dtype.kind == 'S' || dtype.kind == 'V') {
    name.add('|').add(dtype.kind).number(item_size);
  } else if (is_swapped) {
    name.add('>').add(dtype.kind).number(item_size);
  } else {
    constexpr std::pair<char, const char*> kKinds[] = {{'i', "int"},     {'u', "uint"},     {'f', "float"},
                                                       {'c', "complex"}, {'M', "datetime"}, {'m', "timedelta"}};
    for (const auto& [kind, word] : kKinds) {
      if (kind == dtype.kind) name.add(word).number(item_size * 8);
    }
    name.add(dtype.kind == 'b' ? "bool" : "").add(dtype.kind == 'O' ? "object" : "");
  }
}

bool read_ndarray(Object object, Array& array) {
  const auto fields = get<ArrayFields>(object + layout.object.header_bytes);
  if (base_named(type_of(fields.dtype), "numpy.dtype") == 0) return false;
  const auto dtype = get<DtypeFields>(fields.dtype + layout.object.header_bytes);
  array.item_size = dtype.alignment_in_1 != 0 ? dtype.item_size_in_1 : dtype.item_size_in_2;
  array.dimensions = static_cast<size_t>(fields.dimensions);
  if (array.item_size < 0 || array.item_size > INT32_MAX || array.read_shape(fields.sizes) < 0) return false;
  array.has_shape = true;
  add_dtype_name(dtype, array.item_size, array.dtype);
  array.device.add("cpu");
  array.locate(fields.data, fields.strides, 1);
  return true;
}

}  // namespace

int64_t Array::read_shape(uint64_t sizes) {
  const size_t bytes = dimensions * sizeof *shape;
  if (dimensions > kMaxDimensions || memory::read_some(sizes, shape, bytes) != bytes) return -1;
  int64_t count = 1;
  for (size_t i = 0; i < dimensions; ++i) {
    if (shape[i] < 0 || __builtin_mul_overflow(count, shape[i], &count)) return -1;
  }
  return count;
}

void Array::locate(uint64_t first_element, uint64_t strides, int64_t stride_unit) {
  address = start = first_element;
  if (item_size <= 0 || __builtin_add_overflow(first_element, item_size, &end)) return;
  for (size_t i = 0; i < dimensions; ++i) {
    int64_t reach = 0;
    if (shape[i] == 0 || !memory::read(strides + i * sizeof reach, reach) ||
        __builtin_mul_overflow(reach, stride_unit, &reach) || __builtin_mul_overflow(reach, shape[i] - 1, &reach)) {
      return;
    }
    uint64_t& edge = reach < 0 ? start : end;
    if (__builtin_add_overflow(edge, reach, &edge)) return;
  }
  has_buffer = true;
}

bool is_array(Object object) { return is_ndarray(object) || is_tensor(object); }

bool read_array(Object object, Array& array) {
  return is_ndarray(object) ? read_ndarray(object, array) : is_tensor(object) && read_tensor(object, array);
}

bool read_any_int(Object object, int64_t& value) {
  if (read_int(object, value)) return true;
  const uint64_t field = object + layout.object.header_bytes;
  if (has_type_named(object, "numpy.int32")) {
    value = get<int32_t>(field);
  } else if (has_type_named(object, "numpy.uint32")) {
    value = get<uint32_t>(field);
  } else if (has_type_named(object, "numpy.int64")) {
    value = get<int64_t>(field);
  } else {
    return has_type_named(object, "numpy.uint64") && memory::read(field, value) && value >= 0;
  }
  return true;
}

}  // namespace segvcatch::cpython
