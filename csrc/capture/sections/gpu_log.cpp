// The errors that NVIDIA's driver has lately written to the kernel's log. This takes nothing from its other readers.
#include "capture/sections/sections.h"
#include "safe/files.h"

namespace segvcatch::sections {
namespace {

constexpr size_t kMaxLines = 16;  // one fault gives a few lines, and one more for each process that it ends
// A rank waits ten minutes in a collective before its watchdog aborts it.
constexpr Microseconds kOldest = 900 * kSecond;
constexpr Microseconds kTimeLimit = kSecond / 4;

struct Line {
  Microseconds age;
  TextBuffer<400> text;
};

}  // namespace

void write_gpu_log(Json& json) {
  Line lines[kMaxLines];
  size_t count = 0;
  const Microseconds now = clock::now();
  const Deadline deadline = Deadline::after(kTimeLimit);
  // A record is "PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;TEXT".
  files::for_each_record(sys::File("/dev/kmsg", O_RDONLY), '\n', [&](View text) {
    View header = take_until(text, ';');
    if (!starts_with(text, "NVRM: Xid")) return !deadline.passed();
    take_until(header, ',');
    take_until(header, ',');
    const Microseconds age = now - static_cast<Microseconds>(std::min<uint64_t>(parse_number(header), now));
    if (age > kOldest) return true;
    Line& line = lines[count++ % kMaxLines];
    line.age = age;
    line.text.clear();
    line.text.add(text);
    return true;
  });
  if (count == 0) return;
  json.list("gpu_log", [&] {
    for (size_t i = count - std::min(count, kMaxLines); i < count; ++i) {
      json.object({}, [&] {
        write_masked(json, "message", lines[i % kMaxLines].text.view());
        json.number("age_seconds", lines[i % kMaxLines].age / kSecond);
      });
    }
  });
}

}  // namespace segvcatch::sections
