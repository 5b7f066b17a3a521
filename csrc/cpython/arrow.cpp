// Reads pyarrow's objects. Arrow's C++ classes are no stable ABI, so each is checked by its name and its neighbours.
#include "cpython/arrays.h"

namespace segvcatch::cpython {
namespace {

using memory::get;

struct SharedPointer {
  uint64_t target;
  uint64_t counts;
};

struct SharedPointers {  // a std::vector of them
  uint64_t begin;
  uint64_t end;
  uint64_t capacity;

  bool is_valid() const { return begin <= end && end <= capacity && (end - begin) % sizeof(SharedPointer) == 0; }
  int64_t size() const { return static_cast<int64_t>((end - begin) / sizeof(SharedPointer)); }
  uint64_t at(int64_t index) const { return index < size() ? get(begin + index * sizeof(SharedPointer)) : 0; }
};

struct ArrayData {
  SharedPointer type;
  int64_t length;
  int64_t null_count;
  int64_t offset;
  SharedPointers buffers;  // of a type of fixed width: which are null, and the values
};

struct BufferFields {
  uint64_t vtable;
  uint8_t is_mutable;
  uint8_t is_cpu;
  uint64_t data;
  int64_t size;
};

struct ChunkedFields {
  SharedPointers chunks;
  SharedPointer type;
  int64_t length;
};

struct TableFields {
  uint64_t vtable;
  SharedPointer schema;
  int64_t rows;
  SharedPointers columns;
};

struct FixedType {
  View class_name;
  View dtype;
  int64_t item_size;
};

constexpr FixedType kFixedTypes[] = {{"Int8", "int8", 1},     {"Int16", "int16", 2},    {"Int32", "int32", 4},
                                     {"Int64", "int64", 8},   {"UInt8", "uint8", 1},    {"UInt16", "uint16", 2},
                                     {"UInt32", "uint32", 4}, {"UInt64", "uint64", 8},  {"HalfFloat", "float16", 2},
                                     {"Float", "float32", 4}, {"Double", "float64", 8}, {"Boolean", "bool", 0}};

// Each of pyarrow's classes starts with a shared pointer, and then has the same pointer plain.
uint64_t wrapped_by(Object object) {
  for (uint64_t word = 0; word < 4; ++word) {
    const uint64_t at = object + layout.object.header_bytes + word * kWord;
    if (get(at) != 0 && get(at) == get(at + sizeof(SharedPointer))) return get(at);
  }
  return 0;
}

// Whether it is of a class in the namespace arrow whose name ends so. If it is, this adds the rest of that name.
bool is_of_class(uint64_t instance, View ending, Text& start) {
  TextBuffer<96> mangled;
  add_class_name(instance, mangled);
  constexpr View kNamespace = "N5arrow";
  if (!starts_with(mangled.view(), kNamespace) || !ends_with(mangled.view(), "E")) return false;
  View name = first(skip(mangled.view(), kNamespace.size()), mangled.size() - kNamespace.size() - 1);
  const uint64_t length = parse_number(name);
  name = skip(name, name.find_first_not_of("0123456789"));
  if (!ends_with(name, ending)) return false;
  if (name.size() == length) start.add(first(name, length - ending.size()));  // else it is in an inner namespace
  return true;
}

bool is_of_class(uint64_t instance, View ending) {
  TextBuffer<96> start;
  return is_of_class(instance, ending, start);
}

// As pyarrow's function that makes it is called: LargeStringType is "large_string".
bool read_type(uint64_t type, Array& array) {
  TextBuffer<96> name;
  if (!is_of_class(type, "Type", name)) return false;
  for (const FixedType& fixed : kFixedTypes) {
    if (fixed.class_name != name.view()) continue;
    array.dtype.add(fixed.dtype);
    array.item_size = fixed.item_size;
    return true;
  }
  for (const char letter : name.view()) {
    array.dtype.add(is_upper(letter) && array.dtype.size() != 0 ? "_" : "").add(to_lower(letter));
  }
  return true;
}

bool read_data(uint64_t cxx_array, ArrayData& data) {
  return memory::read(get(cxx_array + kWord), data) && is_of_class(data.type.target, "Type") && data.length >= 0 &&
         data.null_count >= -1 && data.null_count <= data.length && data.offset >= 0 && data.buffers.is_valid();
}

// The place of a null holds anything, so an array that may have one gets no buffer.
void locate_values(const ArrayData& data, Array& array) {
  const auto values = get<BufferFields>(data.buffers.at(1));
  if (array.item_size == 0 || values.is_cpu != 1 || (data.null_count != 0 && data.buffers.at(0) != 0) ||
      values.size < 0 || data.length > values.size / array.item_size - data.offset) {
    return;
  }
  array.device.add("cpu");
  array.strides[0] = array.item_size;
  array.locate(values.data + static_cast<uint64_t>(data.offset * array.item_size));
}

}  // namespace

bool read_arrow_array(Object object, Array& array) {
  ArrayData data = {};
  if (!read_data(wrapped_by(object), data) || !read_type(data.type.target, array)) return false;
  array.set_shape({data.length});
  locate_values(data, array);
  return true;
}

bool read_arrow_chunks(Object object, Array& array) {
  constexpr int64_t kChunksChecked = 64;
  const auto fields = get<ChunkedFields>(wrapped_by(object));
  if (!fields.chunks.is_valid() || fields.length < 0 || !read_type(fields.type.target, array)) return false;
  ArrayData data = {};
  int64_t rest = fields.length;
  for (int64_t i = 0; i < std::min(fields.chunks.size(), kChunksChecked); ++i, rest -= data.length) {
    if (!read_data(fields.chunks.at(i), data) || data.length > rest) return false;
  }
  if (rest != 0 && fields.chunks.size() <= kChunksChecked) return false;
  array.set_shape({fields.length});
  if (fields.chunks.size() == 1) locate_values(data, array);
  return true;
}

bool read_arrow_table(Object object, Array& array) {
  const auto fields = get<TableFields>(wrapped_by(object));
  // A schema has a vtable, two fingerprints, and a pointer to what starts with its fields.
  const auto names = get<SharedPointers>(get(fields.schema.target + 3 * kWord));
  if (!is_of_class(fields.schema.target, "Schema") || fields.rows < 0 || !fields.columns.is_valid() ||
      !names.is_valid() || names.size() != fields.columns.size()) {
    return false;
  }
  array.set_shape({fields.rows, names.size()});
  return true;
}

}  // namespace segvcatch::cpython
