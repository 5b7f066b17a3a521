// How many files the process has open, and which of them cannot grow.
#include <sys/vfs.h>

#include "capture/sections/sections.h"
#include "capture/threads/open_files.h"
#include "capture/threads/tasks.h"
#include "safe/files.h"

namespace segvcatch::sections {
namespace {

constexpr size_t kFilesExamined = 1024;
constexpr size_t kMaxFullFiles = 4;

uint64_t size_limit(const Event& event) {
  for (const Limit& limit : event.limits) {
    if (limit.name == "fsize" && limit.known) return limit.soft;
  }
  return UINT64_MAX;
}

// Some file systems refuse a write while they still show a few free blocks.
bool is_on_full_filesystem(const char* path) {
  constexpr uint64_t kSpareBlocks = 64;
  struct statfs system = {};
  if (sys::call(SYS_statfs, path, &system) != 0 || system.f_blocks == 0) return false;
  const uint64_t free_blocks = sys::call(SYS_geteuid) == 0 ? system.f_bfree : system.f_bavail;
  return free_blocks <= std::min<uint64_t>(kSpareBlocks, system.f_blocks / 1000);
}

// Empty if the file can grow, or is not open for writing. /proc shows that in the mode of the link.
View why_full(const Event& event, const char* link) {
  struct stat status = {};
  if (!sys::stat(link, status, AT_SYMLINK_NOFOLLOW) || (status.st_mode & S_IWUSR) == 0) return {};
  if (!sys::stat(link, status) || !S_ISREG(status.st_mode)) return {};
  if (static_cast<uint64_t>(status.st_size) >= size_limit(event)) return "fsize";
  return is_on_full_filesystem(link) ? "filesystem" : "";
}

void write_full_files(Json& json, const Event& event, const List<int, kFilesExamined>& numbers) {
  const Deadline deadline = Deadline::after(100 * kMillisecond);
  size_t count = 0;
  // The file that was opened last is the likeliest to be the one in use.
  for (size_t i = numbers.size(); i > 0 && count < kMaxFullFiles && !deadline.passed(); --i) {
    const View reason = why_full(event, tasks::ThreadFile(event, event.thread, "fd/").number(numbers[i - 1]).c_str());
    if (reason.empty()) continue;
    Path path;
    open_files::add_name(event, {event.thread, numbers[i - 1]}, path);
    json.object({}, [&] {
      write_masked(json, "path", path.view());
      json.string("reason", reason);
    });
    ++count;
  }
}

void write_descriptor_use(Json& json, const Event& event) {
  const tasks::ThreadFile folder(event, event.thread, "fd");
  // Listing takes a microsecond or two for each. From Linux 6.2 the folder's size is their number.
  constexpr int64_t kMostListed = 4 * kFilesExamined;
  if (struct stat status = {}; sys::stat(folder.c_str(), status) && status.st_size > kMostListed) {
    return json.number("open_files", status.st_size);
  }
  List<int, kFilesExamined> numbers;
  numbers.clear();
  int64_t count = 0;
  const bool is_listed = files::for_each_numbered_entry(folder.c_str(), [&](int number) {
    clock::beat();
    numbers.add(number);
    ++count;
  });
  if (!is_listed) return;
  json.number("open_files", count);
  json.list("full_files", [&] { write_full_files(json, event, numbers); });
}

}  // namespace

void write_open_files(Json& json, const Capture& capture) {
  // A thread that does the work itself has left the program's descriptors, and nothing could free it from a hung file.
  if (!capture.event.is_crash() || !capture.in_collector) return;
  files::access.attempt([&] { write_descriptor_use(json, capture.event); });
}

}  // namespace segvcatch::sections
