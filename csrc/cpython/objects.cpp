#include "cpython/objects.h"

namespace segvcatch::cpython {
namespace {

using memory::get;

constexpr uint64_t kMaxDictEntries = 1 << 17;  // more than there are threads or modules

bool is_named(Object type, View name) {
  TextBuffer<64> found;
  return memory::read_string(get(type + layout.type.name), found) && found.view() == name;
}

void add_utf8(uint32_t point, Text& text) {
  const auto byte = [](uint32_t value) { return static_cast<char>(value); };
  if (point < 0x80 || (point >= 0xdc80 && point <= 0xdcff)) {
    text.add(byte(point));
    return;
  }
  if (point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff)) point = 0xfffd;
  const int following = 1 + static_cast<int>(point >= 0x800) + static_cast<int>(point >= 0x10000);
  text.add(byte((0xff80U >> following) | (point >> (6 * following))));
  for (int i = following - 1; i >= 0; --i) text.add(byte(0x80 | ((point >> (6 * i)) & 0x3f)));
}

}  // namespace

Object type_of(Object object) {
  constexpr int kMaxMetaclasses = 4;
  const Object type = object % kWord == 0 ? get(object + layout.object.type) : 0;
  Object metaclass = type;
  for (int i = 0; i < kMaxMetaclasses; ++i) {
    metaclass = get(metaclass + layout.object.type);
    if (metaclass == 0 || (get(metaclass + layout.type.flags) & layout.type.is_type) == 0) return 0;
    if (metaclass == runtime.type_type) return type;
  }
  return 0;
}

bool has_type_flag(Object object, uint64_t flag) {
  const Object type = type_of(object);
  return type != 0 && (get(type + layout.type.flags) & flag) != 0;
}

bool has_type_named(Object object, View name) {
  const Object type = type_of(object);
  return type != 0 && is_named(type, name);
}

Object base_named(Object type, View name) {
  for (int i = 0; i < kMaxBases && type != 0; ++i, type = get(type + layout.type.base)) {
    if (is_named(type, name)) return type;
  }
  return 0;
}

bool add_type_name(Object type, Text& name) {
  TextBuffer<256> own;
  if (type == 0 || !memory::read_string(get(type + layout.type.name), own)) return false;
  // A class statement leaves the module out of tp_name.
  if ((get(type + layout.type.flags) & layout.type.is_heap_type) != 0 && !contains(own.view(), ".")) {
    const Object module = DictItems::of_dict(get(type + layout.type.dict)).find("__module__");
    if (!str_equals(module, "builtins") && !str_equals(module, "__main__") && add_str(module, name)) name.add('.');
  }
  name.add(own.view());
  return true;
}

int64_t reference_count(Object object) {
  if (layout.free_threaded) {
    constexpr int kFlagBits = 2;
    return get<uint32_t>(object + layout.object.local_count) +
           (get<int64_t>(object + layout.object.shared_count) >> kFlagBits);
  }
  // Later versions keep flags in the top 16 bits.
  return get<int64_t>(object) & 0xffff'ffff'ffff;
}

bool is_freed(Object object) {
  // Allocators link their free blocks through the first word, which then holds an address.
  const int64_t count = reference_count(object);
  return type_of(object) == 0 || (count == 0 || (!layout.free_threaded && count > UINT32_MAX));
}

bool add_str(Object object, Text& text) {
  if (!has_type_flag(object, layout.type.is_str)) return false;
  const auto state = get<uint32_t>(object + layout.str.state);
  const uint32_t width = state / layout.str.kind_unit % 8;
  if (width != 1 && width != 2 && width != 4) return false;
  const size_t header = (state & layout.str.ascii_bit) != 0 ? layout.str.ascii_data : layout.str.compact_data;
  const uint64_t data = (state & layout.str.compact_bit) != 0 ? object + header : get(object + layout.str.data_pointer);
  const uint64_t length = get(object + layout.str.length);
  for (uint64_t i = 0; i < length && !text.full(); ++i) {
    uint32_t point = 0;
    if (memory::read_some(data + i * width, &point, width) != width) return false;
    add_utf8(point, text);
  }
  return true;
}

bool str_equals(Object object, View ascii) {
  Path text;
  // A string's length in characters is at most its length in bytes, and the same if it is ASCII.
  const uint64_t length = get(object + layout.str.length);
  const bool is_ascii = std::all_of(ascii.begin(), ascii.end(), [](char c) { return (c & 0x80) == 0; });
  return (is_ascii ? length == ascii.size() : length <= ascii.size()) && add_str(object, text) && text.view() == ascii;
}

bool is_interned(Object str) { return (get<uint32_t>(str + layout.str.state) & layout.str.interned_unit * 3) != 0; }

bool is_negative(Object integer) {
  const uint64_t header = get(integer + layout.value.int_header);
  return layout.value.int_is_tagged ? header % 4 == 2 : static_cast<int64_t>(header) < 0;
}

bool read_int(Object object, int64_t& value) {
  constexpr int kDigitBits = 30;
  if (!has_type_flag(object, layout.type.is_int)) return false;
  const uint64_t header = get(object + layout.value.int_header);
  const bool negative = is_negative(object);
  const uint64_t untagged_count = negative ? 0 - header : header;
  const uint64_t count = layout.value.int_is_tagged ? header >> 3 : untagged_count;
  if (count > 3) return false;
  uint64_t magnitude = 0;
  for (uint64_t i = count; i > 0; --i) {
    if (magnitude >> (63 - kDigitBits) != 0) return false;
    magnitude = magnitude << kDigitBits | get<uint32_t>(object + layout.value.int_digits + (i - 1) * 4);
  }
  value = static_cast<int64_t>(negative ? 0 - magnitude : magnitude);
  return true;
}

int64_t size_of(Object object) { return get<int64_t>(object + layout.object.size); }

Object item_of(Object tuple_or_list, int64_t index) {
  if (index < 0 || index >= size_of(tuple_or_list)) return 0;
  if (has_type_flag(tuple_or_list, layout.type.is_tuple)) {
    return get(tuple_or_list + layout.value.tuple_items + index * kWord);
  }
  const bool is_list = has_type_flag(tuple_or_list, layout.type.is_list);
  return is_list ? get(get(tuple_or_list + layout.value.list_items) + index * kWord) : 0;
}

// The entries follow an array of indices. Each is a key and a value, after a hash unless all keys are strings.
DictItems::DictItems(uint64_t keys, uint64_t values)
    : split_values_(values != 0 ? values + layout.dict.first_value : 0),
      count_(std::min(get(keys + layout.dict.entry_count), kMaxDictEntries)) {
  uint64_t index_bytes = 0;
  bool has_hashes = true;
  if (layout.dict.log2_index_bytes != 0) {
    index_bytes = uint64_t{1} << get<uint8_t>(keys + layout.dict.log2_index_bytes) % 64;
    has_hashes = get<uint8_t>(keys + layout.dict.kind) == 0;
  } else {
    const uint64_t slots = get(keys + layout.dict.size);
    index_bytes = slots << (static_cast<int>(slots > 0xff) + static_cast<int>(slots > 0xffff));
  }
  entry_size_ = (has_hashes ? 3 : 2) * kWord;
  first_key_ = keys + layout.dict.indices + index_bytes + (has_hashes ? kWord : 0);
}

DictItems DictItems::of_dict(Object dict) {
  if (!has_type_flag(dict, layout.type.is_dict)) return {};
  return {get(dict + layout.dict.keys), get(dict + layout.dict.values)};
}

DictItems DictItems::of_attributes(Object instance) {
  const Object type = type_of(instance);
  if (type == 0) return {};
  const uint64_t flags = get(type + layout.type.flags);
  if ((flags & layout.instance.managed_flag) == 0) return of_dict(get(instance + get(type + layout.type.dict_offset)));

  const Object dict = get(instance + layout.instance.dict);
  const uint64_t shared_keys = get(type + layout.type.cached_keys);
  if (layout.instance.dict_may_be_values && dict % 2 == 1) return {shared_keys, dict + 1};
  if (dict != 0) return of_dict(dict);
  if ((flags & layout.instance.inline_flag) != 0) {
    const size_t fixed = layout.instance.inline_values;
    return {shared_keys, instance + (fixed != 0 ? fixed : get(type + layout.type.basic_size))};
  }
  const uint64_t values = layout.instance.values != 0 ? get(instance + layout.instance.values) : 0;
  return values != 0 ? DictItems(shared_keys, values) : DictItems();
}

bool DictItems::next(Object& key, Object& value) {
  while (index_ < count_) {
    const uint64_t key_at = first_key_ + index_ * entry_size_;
    if (!memory::read(key_at, key)) return false;
    value = get(split_values_ != 0 ? split_values_ + index_ * kWord : key_at + kWord);
    ++index_;
    if (key != 0 && value != 0) return true;
  }
  return false;
}

Object DictItems::find(View key) {
  for (Object candidate = 0, value = 0; next(candidate, value);) {
    if (str_equals(candidate, key)) return value;
  }
  return 0;
}

Object DictItems::find_same(Object key) {
  for (Object candidate = 0, value = 0; next(candidate, value);) {
    if (candidate == key) return value;
  }
  return 0;
}

Object DictItems::find(View key, uint64_t& last_index) {
  index_ = last_index;
  Object value = find(key);
  if (value == 0 && last_index != 0) {
    index_ = 0;
    value = find(key);
  }
  last_index = value != 0 ? index_ - 1 : 0;
  return value;
}

Object attribute_of(Object instance, View name) {
  if (const Object value = DictItems::of_attributes(instance).find(name)) return value;
  constexpr int32_t kObjectMember = 16;  // T_OBJECT_EX, the kind that __slots__ makes; it follows the member's name
  Object type = type_of(instance);
  for (int i = 0; i < kMaxBases && type != 0; ++i, type = get(type + layout.type.base)) {
    const Object found = DictItems::of_dict(get(type + layout.type.dict)).find(name);
    if (found == 0) continue;
    if (!has_type_named(found, "member_descriptor")) return 0;
    const uint64_t member = get(found + layout.value.member_definition);
    return get<int32_t>(member + kWord) == kObjectMember ? get(instance + get(member + layout.value.member_offset)) : 0;
  }
  return 0;
}

// A large job has thousands of modules, each with its name on another page. So a search's result is kept for as long as
// their number stays the same. `module` is a literal.
Object module_global(View module, View name) {
  struct Search {
    View module;
    uint64_t modules;
    Object found;
    uint64_t name_index;
  };
  static Search searches[12];
  const uint64_t modules = get(runtime.modules + layout.dict.length);
  Search* search = std::find_if(std::begin(searches), std::end(searches) - 1,
                                [=](const Search& kept) { return kept.module == module || kept.module.empty(); });
  if (search->module != module || search->modules != modules) {
    *search = {module, modules, DictItems::of_dict(runtime.modules).find(module), 0};
  }
  const Object found = search->found;
  return found != 0 ? DictItems::of_dict(get(found + layout.value.module_dict)).find(name, search->name_index) : 0;
}

}  // namespace segvcatch::cpython
