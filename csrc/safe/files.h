// Reads small files and folders, such as those under /proc.
#pragma once

#include <optional>

#include "safe/clock.h"
#include "safe/sys.h"
#include "safe/text.h"

namespace segvcatch::files {

// Looking at a file can hang on a network file system. While `busy`, a collector that hangs is taken to hang
// there, and the next attempt is not `allowed` to look.
struct Access {
  bool allowed;
  bool busy;

  template <typename Look>
  void attempt(Look look) {
    busy = true;
    if (allowed) look();
    busy = false;
  }
};
inline Access access;

struct ProcPath : TextBuffer<96> {
  ProcPath(pid_t pid, View file) { add("/proc/").number(pid).add('/').add(file); }
};

// Calls `visit` with each `separator`-ended record until it returns false. A longer record is cut to the buffer.
template <typename Visit>
void for_each_record(const sys::File& file, char separator, Visit visit) {
  constexpr int kMaxReads = 1 << 16;  // /proc gives a page at a time; this is enough for a million mappings
  char buffer[4 * kMaxPath];
  View rest;
  bool overlong = false;
  for (int reads = 0; reads < kMaxReads; ++reads) {
    if (!rest.empty()) std::memmove(buffer, rest.data(), rest.size());
    const long count = file.read(buffer + rest.size(), sizeof buffer - rest.size());
    if (count <= 0) {
      if (!rest.empty() && !overlong) visit(View(buffer, rest.size()));
      return;
    }
    clock::beat();
    rest = View(buffer, rest.size() + count);
    while (rest.find(separator) != View::npos) {
      const View record = take_until(rest, separator);
      if (!overlong && !visit(record)) return;
      overlong = false;
    }
    if (rest.size() == sizeof buffer) {
      if (!overlong && !visit(rest)) return;
      overlong = true;
      rest = {};
    }
  }
}

// Calls `visit(name, value)` with each row of a file such as /proc/meminfo, in which `separator` parts the two.
template <typename Visit>
void for_each_field(const char* path, char separator, Visit visit) {
  for_each_record(sys::File(path, O_RDONLY), '\n', [&](View row) {
    const View name = take_until(row, separator);
    visit(name, trim(row));
    return true;
  });
}

// The number in the row of that name.
inline std::optional<uint64_t> read_field(const char* path, char separator, View name) {
  std::optional<uint64_t> number;
  for_each_field(path, separator, [&](View field, View value) {
    if (field == name) number = parse_number(value);
  });
  return number;
}

// Adds the start of the file at `path` to `text`, less the white space around it. Returns false if there is none.
inline bool read_start(const char* path, Text& text) {
  char buffer[512];
  const long count = sys::File(path, O_RDONLY).read(buffer, sizeof buffer);
  if (count > 0) text.add(trim(View(buffer, count)));
  return count > 0;
}

// The number that the file starts with.
inline std::optional<uint64_t> read_number(const char* path) {
  TextBuffer<32> text;
  return read_start(path, text) && is_digit(*text.c_str()) ? std::optional(parse_number(text.view())) : std::nullopt;
}

// Calls `visit` with each number that names an entry of `folder`. Returns false if it cannot be listed.
template <typename Visit>
bool for_each_numbered_entry(const char* folder, Visit visit) {
  constexpr size_t kLengthAt = 16;  // the layout of struct linux_dirent64
  constexpr size_t kNameAt = 19;
  constexpr int kMaxReads = 1 << 12;
  const sys::File listing(folder, O_RDONLY | O_DIRECTORY);
  char buffer[8192] = {};
  for (int reads = 0; reads < kMaxReads; ++reads) {
    const long count = sys::call(SYS_getdents64, listing.fd(), buffer, sizeof buffer);
    if (count <= 0) return count == 0;
    uint16_t length = 1;
    for (long at = 0; at < count && length != 0; at += length) {
      std::memcpy(&length, buffer + at + kLengthAt, sizeof length);
      const View name = buffer + at + kNameAt;
      if (!starts_with(name, ".")) visit(static_cast<int>(parse_number(name)));
    }
  }
  return true;
}

}  // namespace segvcatch::files
