#include "dump/json.h"

#include <cmath>

namespace segvcatch {

size_t utf8_length(View text) {
  const auto byte = [text](size_t index) { return index < text.size() ? static_cast<uint8_t>(text[index]) : 0; };
  const int lead = byte(0);
  if (lead < 0x80) return text.empty() ? 0 : 1;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  // These second bytes would give a form that is too long, a surrogate, or a value past U+10FFFF.
  const int second = byte(1);
  if ((lead == 0xe0 && second < 0xa0) || (lead == 0xed && second > 0x9f)) return 0;
  if ((lead == 0xf0 && second < 0x90) || (lead == 0xf4 && second > 0x8f)) return 0;
  const size_t length = 2 + static_cast<size_t>(lead >= 0xe0) + static_cast<size_t>(lead >= 0xf0);
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xc0) != 0x80) return 0;
  }
  return length;
}

void Json::clear() {
  error_ = 0;
  needs_comma_ = false;
  depth_ = size_ = written_ = mark_ = 0;
}

void Json::start(Buffer buffer, Write* write, void* destination) {
  clear();
  buffer_ = buffer;
  write_ = write;
  destination_ = destination;
  open({}, '{');
}

void Json::mark() { mark_ = written_ == 0 ? size_ : 0; }

bool Json::rewind() {
  if (mark_ == 0) return false;
  error_ = 0;
  written_ = 0;
  size_ = mark_;
  depth_ = 1;
  needs_comma_ = true;
  return true;
}

long Json::finish() {
  close_to(0);
  put("\n");
  flush();
  return error_;
}

void Json::string(View key, View value) {
  begin_value(key);
  put_quoted(value);
}

void Json::string_or_null(View key, View value) { value.empty() ? null(key) : string(key, value); }

void Json::string_if_any(View key, View value) {
  if (!value.empty()) string(key, value);
}

void Json::number(View key, int64_t value) {
  begin_value(key);
  put(TextBuffer<24>().number(value).view());
}

void Json::real(View key, double value) {
  TextBuffer<40> text;
  text.real(value);
  begin_value(key);
  std::isfinite(value) ? put(text.view()) : put_quoted(text.view());
}

void Json::boolean(View key, bool value) {
  begin_value(key);
  put(value ? "true" : "false");
}

void Json::flag(View key, bool value) {
  if (value) boolean(key, true);
}

void Json::null(View key) {
  begin_value(key);
  put("null");
}

void Json::address(View key, uint64_t value) { string(key, TextBuffer<24>().hex(value).view()); }

void Json::time(View key, Microseconds value) {
  TextBuffer<32> text;
  clock::add_rfc3339(text, value);
  string(key, text.view());
}

void Json::begin_base64(View key) {
  begin_value(key);
  put("\"");
}

void Json::add_base64(View bytes) {
  constexpr View kAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  for (; !bytes.empty(); bytes = skip(bytes, 3)) {
    uint32_t group = 0;
    for (size_t i = 0; i < 3; ++i) group = group << 8 | (i < bytes.size() ? static_cast<uint8_t>(bytes[i]) : 0);
    char letters[4];
    for (size_t i = 0; i < 4; ++i) letters[i] = i <= bytes.size() ? kAlphabet[(group >> (18 - 6 * i)) & 63] : '=';
    put(View(letters, sizeof letters));
  }
}

void Json::end_base64() { put("\""); }

void Json::close_to(size_t depth) {
  for (; depth_ > depth; --depth_) put(View(&closers_[(depth_ - 1) % kMaxDepth], 1));
  needs_comma_ = true;
}

void Json::open(View key, char bracket) {
  begin_value(key);
  put(View(&bracket, 1));
  closers_[depth_++ % kMaxDepth] = bracket == '{' ? '}' : ']';
  needs_comma_ = false;
}

void Json::begin_value(View key) {
  if (needs_comma_) put(",");
  needs_comma_ = true;
  if (depth_ > 0 && closers_[(depth_ - 1) % kMaxDepth] == '}') {
    put_quoted(key);
    put(":");
  }
}

void Json::put(View text) {
  for (const char byte : text) {
    if (size_ == buffer_.size) {
      flush();
      mark_ = 0;
    }
    buffer_.data[size_++] = byte;
  }
}

void Json::put_quoted(View text) {
  put("\"");
  while (!text.empty()) {
    const auto byte = static_cast<uint8_t>(text[0]);
    const size_t length = byte < 0x80 ? 1 : utf8_length(text);
    if (length == 0 || byte < ' ' || byte == 0x7f) {
      put(TextBuffer<8>("\\u").digits(length == 0 ? 0xdc00 + byte : byte, 16, 4).view());
    } else {
      if (byte == '"' || byte == '\\') put("\\");
      put(first(text, length));
    }
    text = skip(text, std::max<size_t>(length, 1));
  }
  put("\"");
}

void Json::flush() {
  if (error_ == 0) error_ = write_(destination_, View(buffer_.data, size_));
  written_ += size_;
  size_ = 0;
}

}  // namespace segvcatch
