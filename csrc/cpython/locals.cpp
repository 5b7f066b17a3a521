#include "cpython/locals.h"

namespace segvcatch::cpython {
namespace {

using memory::get;

constexpr int64_t kMaxSlots = 1024;
constexpr size_t kShortValueBytes = 120;

int64_t count_arguments(Object code) {
  const auto flags = get<uint32_t>(code + layout.code.flags);
  return int64_t{get<int32_t>(code + layout.code.arguments)} + get<int32_t>(code + layout.code.keyword_arguments) +
         static_cast<int>((flags & layout.code.star_flag) != 0) +
         static_cast<int>((flags & layout.code.double_star_flag) != 0);
}

void read_slots(const Frame& frame, Locals& locals) {
  const Object names = get(frame.code + layout.code.local_names);
  const int64_t named = std::clamp<int64_t>(size_of(names), 0, kMaxSlots);
  // Up to 3.10, variables that an inner function uses have names and slots of their own, after the others.
  const Object cell_names = layout.code.cell_names != 0 ? get(frame.code + layout.code.cell_names) : 0;
  const int64_t arguments = std::min(count_arguments(frame.code), named);
  for (int64_t slot = 0; slot < named + std::clamp<int64_t>(size_of(cell_names), 0, kMaxSlots); ++slot) {
    Object value = get(frame.address + layout.frame.fast_locals + slot * sizeof(Object)) & ~layout.reference_tag_bits;
    if (has_type_named(value, "cell")) value = get(value + layout.value.cell_content);
    const Object name = slot < named ? item_of(names, slot) : item_of(cell_names, slot - named);
    bool is_argument = slot < arguments;
    for (int64_t i = 0; slot >= named && i < arguments; ++i) is_argument |= item_of(names, i) == name;
    if (value != 0 && name != 0) locals.add({name, value, is_argument});
  }
}

void read_namespace(const Frame& frame, Locals& locals) {
  DictItems items = DictItems::of_dict(get(frame.address + layout.frame.locals));
  for (Object name = 0, value = 0; !locals.full() && items.next(name, value);) {
    TextBuffer<4> start;
    const bool is_code = has_type_flag(value, layout.type.is_type) || has_type_named(value, "module") ||
                         has_type_named(value, "function") || has_type_named(value, "builtin_function_or_method");
    if (add_str(name, start) && !starts_with(start.view(), "__") && !is_code) locals.add({name, value, false});
  }
}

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

bool add_short_str(Object object, Text& text) {
  TextBuffer<kShortValueBytes + 2> content;
  if (!add_str(object, content)) return false;
  size_t size = std::min(content.size(), kShortValueBytes);
  while (size > 0 && (content.c_str()[size] & 0xc0) == 0x80) --size;  // not within a character
  add_quoted(first(content.view(), size), size < content.size(), false, text);
  return true;
}

}  // namespace

void read_locals(const Frame& frame, Locals& locals) {
  locals.clear();
  const bool is_function = (get<uint32_t>(frame.code + layout.code.flags) & layout.code.optimized_flag) != 0;
  is_function ? read_slots(frame, locals) : read_namespace(frame, locals);
}

bool add_short_value(Object object, Text& text) {
  int64_t whole = 0;
  if (read_int(object, whole)) {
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
    return add_short_str(object, text);
  }
  return true;
}

}  // namespace segvcatch::cpython
