#include "cpython/arrays.h"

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

using Reader = bool (*)(Object, Array&);

struct ArrayType {
  View name;    // tp_name
  View module;  // how the full name starts, where tp_name leaves that out
  Reader read;
};

constexpr ArrayType kArrayTypes[] = {{"numpy.ndarray", "", read_ndarray},
                                     {"torch._C.TensorBase", "", read_tensor},
                                     {"torch._C._TensorBase", "", read_tensor},
                                     {"pyarrow.lib.Array", "", read_arrow_array},
                                     {"pyarrow.lib.ChunkedArray", "", read_arrow_chunks},
                                     {"pyarrow.lib.Table", "", read_arrow_table},
                                     {"pyarrow.lib.RecordBatch", "", read_arrow_table},
                                     {"Index", "pandas.", read_pandas_index},
                                     {"Series", "pandas.", read_pandas_series},
                                     {"DataFrame", "pandas.", read_pandas_frame}};

Reader find_reader(Object object) {
  Object type = type_of(object);
  for (int i = 0; i < kMaxBases && type != 0; ++i, type = get(type + layout.type.base)) {
    TextBuffer<64> name;
    memory::read_string(get(type + layout.type.name), name);
    for (const ArrayType& known : kArrayTypes) {
      TextBuffer<64> full_name;
      if (known.name == name.view() && add_type_name(type, full_name) && starts_with(full_name.view(), known.module))
        return known.read;
    }
  }
  return nullptr;
}

}  // namespace

bool is_ndarray(Object object) { return base_named(type_of(object), "numpy.ndarray") != 0; }

bool read_ndarray(Object ndarray, Array& array) {
  const auto fields = get<ArrayFields>(ndarray + layout.object.header_bytes);
  if (base_named(type_of(fields.dtype), "numpy.dtype") == 0) return false;
  const auto dtype = get<DtypeFields>(fields.dtype + layout.object.header_bytes);
  array.item_size = dtype.alignment_in_1 != 0 ? dtype.item_size_in_1 : dtype.item_size_in_2;
  array.dimensions = static_cast<size_t>(fields.dimensions);
  if (array.item_size < 0 || array.item_size > INT32_MAX || array.read_shape(fields.sizes) < 0) return false;
  array.has_shape = true;
  add_dtype_name(dtype, array.item_size, array.dtype);
  array.device.add("cpu");
  if (array.read_strides(fields.strides, 1)) array.locate(fields.data);
  return true;
}

void Array::set_shape(std::initializer_list<int64_t> sizes) {
  has_shape = true;
  dimensions = sizes.size();
  std::copy(sizes.begin(), sizes.end(), shape);
}

int64_t Array::read_shape(uint64_t sizes) {
  const size_t bytes = dimensions * sizeof *shape;
  if (dimensions > kMaxDimensions || memory::read_some(sizes, shape, bytes) != bytes) return -1;
  int64_t count = 1;
  for (size_t i = 0; i < dimensions; ++i) {
    if (shape[i] < 0 || __builtin_mul_overflow(count, shape[i], &count)) return -1;
  }
  return count;
}

bool Array::read_strides(uint64_t steps, int64_t bytes_in_step) {
  for (size_t i = 0; i < dimensions; ++i) {
    int64_t step = 0;
    if (!memory::read(steps + i * sizeof step, step) || __builtin_mul_overflow(step, bytes_in_step, &strides[i]))
      return false;
  }
  return true;
}

void Array::locate(uint64_t first_element) {
  address = start = first_element;
  if (item_size <= 0 || __builtin_add_overflow(first_element, item_size, &end)) return;
  for (size_t i = 0; i < dimensions; ++i) {
    int64_t reach = 0;
    if (shape[i] == 0 || __builtin_mul_overflow(strides[i], shape[i] - 1, &reach) || reach == INT64_MIN) return;
    uint64_t& edge = reach < 0 ? start : end;
    if (__builtin_add_overflow(edge, reach, &edge)) return;
  }
  has_buffer = true;
}

bool is_array(Object object) { return find_reader(object) != nullptr; }

bool read_array(Object object, Array& array) {
  const Reader read = find_reader(object);
  return read != nullptr && read(object, array);
}

void add_class_name(uint64_t instance, Text& name) {
  memory::read_string(get(get(get(instance) - kWord) + kWord), name);
}

}  // namespace segvcatch::cpython
