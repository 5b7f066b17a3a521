#include "safe/maps.h"

#include "safe/files.h"
#include "safe/target.h"

namespace segvcatch {

bool Mapping::is_device() const {
  constexpr View kPlainMemory[] = {"/dev/shm/", "/dev/zero", "/dev/hugepages/"};
  constexpr View kDevices[] = {"/dev/", "/sys/", "/dmabuf", "anon_inode:", "[vvar", "[vsyscall"};
  return prefix_size(path, kDevices) > 0 && prefix_size(path, kPlainMemory) == 0;
}

namespace maps {
namespace {

Mappings mappings;
Pool<4 << 20> paths;  // a path is kept once for each run of mappings that share it
View last_path;

// The kernel writes a new line in a path as \012.
void unescape(View path, Text& plain) {
  constexpr View kNewLine = "\\012";
  for (size_t at = path.find(kNewLine); at != View::npos; at = path.find(kNewLine)) {
    plain.add(first(path, at)).add('\n');
    path = skip(path, at + kNewLine.size());
  }
  plain.add(path);
}

}  // namespace

void clear() {
  mappings.clear();
  paths.clear();
  last_path = "";
}

bool load() {
  if (target.is_core()) return !mappings.empty();
  clear();
  // /proc/self describes the main thread, which has no memory once it has exited.
  for (const View folder : {"self", "thread-self"}) {
    if (mappings.empty())
      files::for_each_record(sys::File(TargetProcFile("maps", folder).c_str(), O_RDONLY), '\n', add_line);
  }
  return !mappings.empty();
}

bool add_line(View line) {
  constexpr View kDeleted = " (deleted)";
  Mapping mapping{};
  mapping.start = parse_number(take_until(line, '-'), 16);
  mapping.end = parse_number(take_until(line, ' '), 16);
  const View permissions = take_until(line, ' ');
  if (permissions.size() != sizeof mapping.permissions) return true;
  std::copy(permissions.begin(), permissions.end(), mapping.permissions);
  mapping.offset = parse_number(take_until(line, ' '), 16);
  take_until(line, ' ');  // the device
  mapping.inode = parse_number(take_until(line, ' '));
  line = skip(line, line.find_first_not_of(' '));
  mapping.deleted = ends_with(line, kDeleted);
  if (mapping.deleted) line.remove_suffix(kDeleted.size());
  Path path;
  unescape(line, path);
  mapping.path = path.view();
  add(mapping);
  return !mappings.full();
}

void add(Mapping mapping) {
  const Mapping* next = at_or_above(mapping.start);
  if (mapping.start >= mapping.end || (next != nullptr && next->start < mapping.end)) return;
  if (!mapping.path.empty() && mapping.path != last_path) last_path = paths.keep(mapping.path);
  // With no room for its path, a mapping could not be told from a device's.
  if (!mapping.path.empty() && last_path.empty()) mapping.permissions[0] = '-';
  mapping.path = mapping.path.empty() ? "" : last_path;
  const size_t place = next != nullptr ? next - mappings.begin() : mappings.size();
  if (Mapping* added = mappings.add(mapping)) std::rotate(mappings.begin() + place, added, mappings.end());
}

void name(uint64_t address, const char* literal) {
  if (Mapping* mapping = find_range(mappings, address); mapping != nullptr && mapping->path.empty())
    mapping->path = literal;
}

const Mappings& all() { return mappings; }

const Mapping* find(uint64_t address) { return find_range(mappings, address); }

const Mapping* at_or_above(uint64_t address) {
  const auto ends_below = [address](const Mapping& mapping) { return mapping.end <= address; };
  const Mapping* found = std::partition_point(mappings.begin(), mappings.end(), ends_below);
  return found != mappings.end() ? found : nullptr;
}

bool is_executable(uint64_t address) {
  const Mapping* mapping = find(address);
  return mapping != nullptr && mapping->executable();
}

}  // namespace maps
}  // namespace segvcatch
