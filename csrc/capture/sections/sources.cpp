// Identifies the Python files of the stacks, so that a report never quotes a line from a changed file.
#include "capture/sections/sections.h"
#include "safe/crc32.h"
#include "safe/files.h"
#include "safe/soft_errors.h"
#include "safe/sys.h"
#include "safe/target.h"

namespace segvcatch::sections {
namespace {

constexpr off_t kLargestSource = 16 << 20;

void write_source(Json& json, View path) {
  const TargetPath way(path);
  struct stat status = {};
  // Anything can be a code object's file name, and opening a device can have effects.
  if (!sys::stat(way.c_str(), status) || !S_ISREG(status.st_mode) || status.st_size > kLargestSource) return;
  const sys::File file(way.c_str(), O_RDONLY);
  char chunk[32768];
  uint32_t crc = 0;
  for (off_t done = 0; done < status.st_size;) {
    const long count = file.read(chunk, sizeof chunk);
    if (count <= 0) return;
    crc = crc32(View(chunk, count), crc);
    done += count;
  }
  json.object({}, [&] {
    json.string("path", path);
    json.number("size", status.st_size);
    json.time("time", clock::from_timespec(status.st_mtim));
    json.number("crc32", crc);
  });
}

}  // namespace

void write_sources(Json& json, const Capture& capture) {
  const Deadline deadline = capture.budget.end.at_most(capture.budget.capture / 4);
  json.list("sources", [&] {
    for (const View path : capture.workspace.sources.paths) {
      if (deadline.passed()) return soft_errors::add("sources", "time ran out before every source file was identified");
      if (target.is_core()) json.object({}, [&] { json.string("path", path); });
      files::access.attempt([&] { write_source(json, path); });
    }
  });
}

}  // namespace segvcatch::sections
