// Text and lists in memory of a fixed size.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <string_view>

namespace segvcatch {

using View = std::string_view;

constexpr size_t kMaxPath = 4096;  // the kernel's PATH_MAX

// View::substr can throw; these cannot.
constexpr View first(View text, size_t count) { return {text.data(), std::min(count, text.size())}; }
constexpr View skip(View text, size_t count) {
  text.remove_prefix(std::min(count, text.size()));
  return text;
}
constexpr View last(View text, size_t count) { return skip(text, text.size() - std::min(count, text.size())); }
constexpr bool starts_with(View text, View start) { return first(text, start.size()) == start; }
constexpr bool ends_with(View text, View end) { return last(text, end.size()) == end; }
constexpr bool contains(View text, View part) { return text.find(part) != View::npos; }
constexpr View file_name(View path) { return skip(path, path.rfind('/') + 1); }

constexpr bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
constexpr bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr char to_lower(char c) { return is_upper(c) ? static_cast<char>(c - 'A' + 'a') : c; }

View trim(View text);
// Removes and returns what comes before the next `separator`, which is removed too.
View take_until(View& text, char separator);
// Reads digits until something else comes. Base 16 allows a leading "0x".
uint64_t parse_number(View text, unsigned base = 10);

template <typename Words>
bool is_one_of(View word, const Words& words) {
  return std::any_of(std::begin(words), std::end(words), [word](View other) { return word == other; });
}

// The length of the first of `prefixes` that `text` starts with, or 0. None of them may be empty.
template <typename Prefixes>
size_t prefix_size(View text, const Prefixes& prefixes) {
  for (const View prefix : prefixes) {
    // Masking asks this at every position, and the first character nearly always settles it.
    if (!text.empty() && text[0] == prefix[0] && starts_with(text, prefix)) return prefix.size();
  }
  return 0;
}

template <typename Endings>
bool ends_with_any(View text, const Endings& endings) {
  return std::any_of(std::begin(endings), std::end(endings), [text](View ending) { return ends_with(text, ending); });
}

// Builds a NUL-terminated string. What does not fit is dropped.
class Text {
 public:
  Text(char* storage, size_t capacity) : data_(storage), capacity_(capacity) { clear(); }
  Text(const Text&) = delete;
  Text& operator=(const Text&) = delete;
  ~Text() = default;

  Text& add(View text);
  Text& add(char character) { return add(View(&character, 1)); }
  Text& digits(uint64_t value, unsigned base, size_t width = 1);
  Text& number(int64_t value);
  Text& hex(uint64_t value) { return add("0x").digits(value, 16); }
  Text& real(double value);  // as Python prints it, but for the last of 17 digits
  Text& error(long number);  // the meaning of an errno value of either sign

  void clear() { truncate(0); }
  void truncate(size_t size) {
    size_ = size;
    data_[size] = '\0';
  }

  bool full() const { return size_ + 1 == capacity_; }
  size_t size() const { return size_; }
  const char* c_str() const { return data_; }
  View view() const { return {data_, size_}; }

 private:
  char* data_;
  size_t capacity_;
  size_t size_ = 0;
};

template <size_t Capacity>
class TextBuffer : public Text {
 public:
  TextBuffer() : Text(storage_, Capacity) {}
  explicit TextBuffer(View text) : TextBuffer() { add(text); }

 private:
  char storage_[Capacity];
};

using Path = TextBuffer<kMaxPath>;

// Pool and List have no constructor, so that a static one costs no page of memory until it is used.

// Holds strings, each followed by a NUL.
template <size_t Capacity>
class Pool {
 public:
  // Returns the copy, or an empty string if there is no room.
  View keep(View text) {
    if (text.size() >= Capacity - size_) return "";
    char* copy = data_ + size_;
    std::copy(text.begin(), text.end(), copy);
    copy[text.size()] = '\0';
    size_ += text.size() + 1;
    return {copy, text.size()};
  }
  void clear() { size_ = 0; }
  View all() const { return {data_, size_}; }

  template <typename Visit>
  void for_each(Visit visit) const {
    for (View rest = all(); !rest.empty();) visit(take_until(rest, '\0'));
  }

 private:
  size_t size_;
  char data_[Capacity];
};

template <typename T, size_t Capacity>
class List {
 public:
  // Returns the copy, or null if there is no room.
  T* add(const T& item) { return size_ < Capacity ? new (begin() + size_++) T(item) : nullptr; }
  void clear() { size_ = 0; }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  bool full() const { return size_ == Capacity; }
  size_t room() const { return Capacity - size_; }
  T& operator[](size_t index) { return begin()[index]; }
  const T& operator[](size_t index) const { return begin()[index]; }
  T* begin() { return reinterpret_cast<T*>(storage_); }
  T* end() { return begin() + size_; }
  const T* begin() const { return reinterpret_cast<const T*>(storage_); }
  const T* end() const { return begin() + size_; }

 private:
  size_t size_;
  alignas(T) unsigned char storage_[Capacity * sizeof(T)];  // an array of T would run T's constructor on every page
};

// The item of a list sorted by `start` whose range holds `address`, or null.
template <typename Ranges>
auto* find_range(Ranges& ranges, uint64_t address) {
  auto* next = std::partition_point(ranges.begin(), ranges.end(), [=](auto& range) { return range.start <= address; });
  return next != ranges.begin() && address < next[-1].end ? next - 1 : nullptr;
}

}  // namespace segvcatch
