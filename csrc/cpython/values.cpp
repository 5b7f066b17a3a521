#include "cpython/values.h"

#include "cpython/arrays.h"

namespace segvcatch::cpython {
namespace {

using memory::get;

constexpr size_t kShortValueBytes = 120;
constexpr size_t kShortPathBytes = 400;  // its end says the most
constexpr int64_t kMaxPathParts = 256;

void add_quoted(View content, bool is_cut, bool is_bytes, Text& text) {
  text.add(is_bytes ? "b'" : "'");
  for (const char character : content) {
    const auto byte = static_cast<uint8_t>(character);
    if (byte < ' ' || byte == 0x7f || (is_bytes && byte > 0x7f)) {
      byte == '\n' ? text.add("\\n") : text.add("\\x").digits(byte, 16, 2);
    } else {
      text.add(character == '\'' || character == '\\' ? "\\" : "").add(character);
    }
  }
  text.add(is_cut ? "'..." : "'");
}

void add_cut(const Text& content, size_t most, Text& text) {
  size_t size = std::min(content.size(), most);
  while (size > 0 && (content.c_str()[size] & 0xc0) == 0x80) --size;  // not within a character
  add_quoted(first(content.view(), size), size < content.size(), false, text);
}

// A path keeps its text once it has been asked for it. Until then it has only its parts, which from 3.12 are those that
// it was given.
bool add_path(Object path, Text& text) {
  if (add_str(attribute_of(path, "_str"), text)) return true;
  const Object given = attribute_of(path, "_raw_paths");
  const Object parts = given != 0 ? given : attribute_of(path, "_parts");
  if (!has_type_flag(parts, layout.type.is_list) || size_of(parts) > kMaxPathParts) return false;
  for (int64_t i = 0; i < size_of(parts); ++i) {
    TextBuffer<kShortPathBytes + 2> part;
    if (!add_str(item_of(parts, i), part)) return false;
    if (starts_with(part.view(), "/")) text.clear();
    text.add(text.size() == 0 || part.size() == 0 || ends_with(text.view(), "/") ? "" : "/").add(part.view());
  }
  text.add(text.size() == 0 ? "." : "");
  return true;
}

bool add_short_text(Object object, Text& text) {
  TextBuffer<kShortPathBytes + 2> content;
  const bool is_path = base_named(type_of(object), "PurePath") != 0;
  if (!(is_path ? add_path(object, content) : add_str(object, content))) return false;
  add_cut(content, is_path ? kShortPathBytes : kShortValueBytes, text);
  return true;
}

}  // namespace

bool add_short_value(Object object, Text& text) {
  int64_t whole = 0;
  if (read_any_int(object, whole)) {
    has_type_named(object, "bool") ? text.add(whole != 0 ? "True" : "False") : text.number(whole);
  } else if (has_type_named(object, "float")) {
    text.real(get<double>(object + layout.value.float_value));
  } else if (has_type_named(object, "NoneType")) {
    text.add("None");
  } else if (has_type_flag(object, layout.type.is_bytes)) {
    char content[kShortValueBytes / 4];
    const auto size = static_cast<size_t>(size_of(object));
    const size_t count = memory::read_some(object + layout.value.bytes_data, content, std::min(size, sizeof content));
    add_quoted(View(content, count), count < size, true, text);
  } else {
    return add_short_text(object, text);
  }
  return true;
}

bool is_number_or_none(Object object) {
  int64_t whole = 0;
  return read_any_int(object, whole) || has_type_named(object, "float") || has_type_named(object, "NoneType");
}

int64_t length_of(Object object) {
  const Object type = type_of(object);
  if (has_type_flag(object, layout.type.is_bytes | layout.type.is_list | layout.type.is_tuple) ||
      base_named(type, "bytearray") != 0) {
    return size_of(object);
  }
  if (has_type_flag(object, layout.type.is_dict)) return get<int64_t>(object + layout.dict.length);
  const bool is_set = base_named(type, "set") != 0 || base_named(type, "frozenset") != 0;
  return is_set ? get<int64_t>(object + layout.value.set_length) : -1;
}

}  // namespace segvcatch::cpython
