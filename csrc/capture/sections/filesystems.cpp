#include "capture/sections/filesystems.h"

#include <sys/vfs.h>

#include "capture/sections/sections.h"
#include "cpython/exceptions.h"
#include "cpython/interpreter.h"
#include "safe/files.h"
#include "safe/target.h"
#include "sampling/deaths.h"

namespace segvcatch::sections {
namespace {

uint64_t count_free_blocks(const struct statfs& system) {
  return target.user() == 0 ? system.f_bfree : system.f_bavail;
}

// Whether a thread has met an error that a full file system could cause. The diagnosis decides if it did.
bool may_have_failed_to_write(const Event& event) {
  const auto suggests_it = [](View message) {
    constexpr View kWords[] = {"space", "quota", "full", "writ", "Writ", "unexpected pos", "cannot be opened",
                               "shared"};
    return std::any_of(std::begin(kWords), std::end(kWords), [=](View word) { return contains(message, word); });
  };
  const auto chain_suggests_it = [&](cpython::Object exception) {
    constexpr int kLongestChain = 8;
    for (int i = 0; i < kLongestChain && exception != 0; ++i) {
      Path message;
      cpython::add_exception_message(exception, message);
      if (suggests_it(message.view())) return true;
      exception = cpython::earlier_exception(exception).exception;
    }
    return false;
  };
  const cpython::ThreadStates states = cpython::all_states();
  return chain_suggests_it(event.exception) ||
         std::any_of(states.begin(), states.end(),
                     [&](const auto& state) { return chain_suggests_it(cpython::handled_exception(state.address)); }) ||
         std::any_of(watch::thread_deaths.begin(), watch::thread_deaths.end(),
                     [&](const watch::Death& death) { return suggests_it(death.message); });
}

// In /proc/mounts, a space is "\040".
void add_unescaped(View escaped, Text& path) {
  for (path.add(take_until(escaped, '\\')); !escaped.empty(); path.add(take_until(escaped, '\\'))) {
    path.add(static_cast<char>(parse_number(first(escaped, 3), 8)));
    escaped = skip(escaped, 3);
  }
}

// A write that fails may leave some room: it may have been large, or its file may have been removed.
bool write_if_nearly_full(Json& json, const Path& mount) {
  constexpr uint64_t kMostFreeBytes = 256 << 20;
  constexpr uint64_t kMostFreeInodes = 2;
  struct statfs system = {};
  struct stat status = {};
  const TargetPath way(mount.view());
  if (sys::call(SYS_statfs, way.c_str(), &system) != 0 || system.f_blocks == 0) return false;
  const uint64_t bytes = system.f_blocks * system.f_frsize;
  const uint64_t free_bytes = count_free_blocks(system) * system.f_frsize;
  const bool lacks_inodes = system.f_files != 0 && system.f_ffree <= kMostFreeInodes;
  if (free_bytes > std::min(kMostFreeBytes, bytes / 10) && !lacks_inodes) return false;
  // A container has single files of its host mounted.
  if (!sys::stat(way.c_str(), status) || !S_ISDIR(status.st_mode)) return false;
  json.object({}, [&] {
    write_masked(json, "path", mount.view());
    json.number("size", static_cast<int64_t>(bytes));
    json.number("free_bytes", static_cast<int64_t>(free_bytes));
    if (lacks_inodes) json.number("used_inodes", static_cast<int64_t>(system.f_files - system.f_ffree));
  });
  return true;
}

// The file is closed by now, and a library's error seldom names it, so each mount is asked. One that is not local may
// never answer.
void write_full_mounts(Json& json, bool with_remote) {
  constexpr View kLocal[] = {"tmpfs", "overlay", "ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs"};
  constexpr size_t kMaxFilesystems = 8;
  const Deadline deadline = Deadline::after(250 * kMillisecond);
  size_t count = 0;
  files::for_each_record(sys::File(TargetProcFile("mounts").c_str(), O_RDONLY), '\n', [&](View row) {
    take_until(row, ' ');  // the device
    Path mount;
    add_unescaped(take_until(row, ' '), mount);
    const View type = take_until(row, ' ');
    const bool may_ask = is_one_of(type, kLocal) || (with_remote && type != "autofs");
    if (may_ask && starts_with(row, "rw")) count += static_cast<size_t>(write_if_nearly_full(json, mount));
    return count < kMaxFilesystems && !deadline.passed();
  });
}

}  // namespace

// Some file systems refuse a write while they still show a few free blocks.
bool is_on_full_filesystem(const char* path) {
  constexpr uint64_t kSpareBlocks = 64;
  struct statfs system = {};
  if (sys::call(SYS_statfs, path, &system) != 0 || system.f_blocks == 0) return false;
  return count_free_blocks(system) <= std::min<uint64_t>(kSpareBlocks, system.f_blocks / 1000);
}

void write_full_filesystems(Json& json, const Capture& capture) {
  json.list("filesystems", [&] {
    if (capture.avoids_files || !may_have_failed_to_write(capture.event)) {
      write_if_nearly_full(json, Path("/dev/shm"));  // a worker's trouble with it may reach its parent in any words
    } else if (capture.in_collector && target.is_own()) {
      files::access.attempt([&] { write_full_mounts(json, true); });
    } else {
      write_full_mounts(json, false);
    }
  });
}

}  // namespace segvcatch::sections
