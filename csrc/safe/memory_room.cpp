#include "safe/memory_room.h"

#include "safe/files.h"
#include "safe/target.h"

namespace segvcatch {
namespace {

constexpr uint64_t kUnlimited = UINT64_MAX;

// What one version of cgroups calls things.
struct Controller {
  View mount, limit, usage, events;
  View cache[2];      // rows of memory.stat that the kernel can reclaim
  View unwritten[2];  // the part of those that has to reach the disk first
};

constexpr Controller kVersion1 = {"/sys/fs/cgroup/memory",
                                  "/memory.limit_in_bytes",
                                  "/memory.usage_in_bytes",
                                  "/memory.oom_control",
                                  {"total_active_file", "total_inactive_file"},
                                  {"total_dirty", "total_writeback"}};
constexpr Controller kVersion2 = {"/sys/fs/cgroup",
                                  "/memory.max",
                                  "/memory.current",
                                  "/memory.events",
                                  {"active_file", "inactive_file"},
                                  {"file_dirty", "file_writeback"}};

uint64_t less(uint64_t amount, uint64_t taken) { return amount - std::min(amount, taken); }

uint64_t read_bytes(View folder, View file) {
  return files::read_number(Path(folder).add(file).c_str()).value_or(kUnlimited);  // version 2 spells that "max"
}

void narrow_to_cgroup(MemoryRoom& room, const Controller& controller, View folder) {
  constexpr uint64_t kHighestRealLimit = uint64_t{1} << 62;  // version 1 spells "none" as a huge number
  const uint64_t limit = read_bytes(folder, controller.limit);
  const uint64_t usage = limit < kHighestRealLimit ? read_bytes(folder, controller.usage) : kUnlimited;
  if (usage == kUnlimited) return;
  uint64_t cache = 0;
  uint64_t unwritten = 0;
  files::for_each_field(Path(folder).add("/memory.stat").c_str(), ' ', [&](View name, View value) {
    if (is_one_of(name, controller.cache)) cache += parse_number(value);
    if (is_one_of(name, controller.unwritten)) unwritten += parse_number(value);
  });
  const uint64_t left = less(limit, less(usage, less(cache, unwritten)));
  if (left < room.bytes) room = {left, limit};
  room.has_cgroup_limit = true;
}

// Calls `visit(controller, folder)` with the process's cgroup and each one above it. A container may have only its own
// part of the tree mounted. Its cgroup is then the last one, the root.
template <typename Visit>
void for_each_cgroup(Visit visit) {
  files::for_each_record(sys::File(TargetProcFile("cgroup").c_str(), O_RDONLY), '\n', [&](View row) {
    take_until(row, ':');  // the hierarchy's number
    const View controllers = take_until(row, ':');
    if (!controllers.empty() && !contains(controllers, "memory")) return true;
    const Controller& controller = controllers.empty() ? kVersion2 : kVersion1;
    for (View cgroup = row == "/" ? View() : row;; cgroup = first(cgroup, cgroup.rfind('/'))) {
      visit(controller, Path(controller.mount).add(cgroup).view());
      if (!contains(cgroup, "/")) return true;
    }
  });
}

}  // namespace

MemoryRoom find_machine_memory_room() {
  MemoryRoom room;
  if (const auto kilobytes = files::read_field("/proc/meminfo", ':', "MemAvailable")) room.bytes = *kilobytes << 10;
  return room;
}

MemoryRoom find_memory_room() {
  MemoryRoom room = find_machine_memory_room();
  for_each_cgroup([&](const Controller& controller, View folder) { narrow_to_cgroup(room, controller, folder); });
  return room;
}

int64_t count_oom_kills() {
  std::optional<uint64_t> kills;
  for_each_cgroup([&](const Controller& controller, View folder) {
    if (!kills) kills = files::read_field(Path(folder).add(controller.events).c_str(), ' ', "oom_kill");
  });
  return kills ? static_cast<int64_t>(*kills) : -1;
}

}  // namespace segvcatch
