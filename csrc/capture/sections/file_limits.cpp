// How many files the process has open, and which of them cannot grow.
#include <sys/resource.h>

#include "capture/sections/filesystems.h"
#include "capture/sections/sections.h"
#include "capture/threads/open_files.h"
#include "capture/threads/tasks.h"
#include "cpython/exceptions.h"
#include "cpython/interpreter.h"
#include "safe/files.h"

namespace segvcatch::sections {
namespace {

constexpr size_t kFilesExamined = 1024;
constexpr size_t kMaxFullFiles = 4;

using Numbers = List<int, kFilesExamined>;

uint64_t soft_limit(const Event& event, View name) {
  for (const Limit& limit : event.limits) {
    if (limit.name == name && limit.known) return limit.soft;
  }
  return UINT64_MAX;
}

// Empty if the file can grow, or is not open for writing. /proc shows that in the mode of the link.
View why_full(const Event& event, const char* link) {
  struct stat status = {};
  if (!sys::stat(link, status, AT_SYMLINK_NOFOLLOW) || (status.st_mode & S_IWUSR) == 0) return {};
  if (!sys::stat(link, status) || !S_ISREG(status.st_mode)) return {};
  if (static_cast<uint64_t>(status.st_size) >= soft_limit(event, "fsize")) return "fsize";
  return is_on_full_filesystem(link) ? "filesystem" : "";
}

void write_full_files(Json& json, const Event& event, const Numbers& numbers) {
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

// Files count by their folder.
View kind_of_descriptor(View name) {
  if (starts_with(name, "/dev/shm/") || starts_with(name, "/memfd:")) return "shared memory";
  if (starts_with(name, "/")) return first(name, name.rfind('/') + 1);
  if (starts_with(name, "anon_inode:")) return skip(name, name.find(':') + 1);
  return take_until(name, ':');
}

// A process's open descriptors: how many, and the numbers of some.
class Table {
 public:
  explicit Table(View folder) : folder_(folder) {
    // Listing takes a microsecond or two for each. From Linux 6.2 the folder's size is their number.
    constexpr int64_t kMostListed = 4 * kFilesExamined;
    numbers_.clear();
    if (struct stat status = {}; sys::stat(folder_.c_str(), status) && status.st_size > kMostListed) {
      count_ = status.st_size;
      // The kernel gives out the lowest that is free, so nearly all below their number are taken.
      for (size_t i = 0; i < kFilesExamined; ++i) numbers_.add(static_cast<int>(count_ * i / kFilesExamined));
      return;
    }
    is_listed_ = files::for_each_numbered_entry(folder_.c_str(), [&](int number) {
      clock::beat();
      numbers_.add(number);
      ++count_;
    });
  }

  int64_t count() const { return count_; }
  bool is_listed() const { return is_listed_; }
  const Numbers& numbers() const { return numbers_; }

  // An exception has closed some on its way up, so half of the limit is enough.
  bool write_if_short(Json& json, uint64_t limit, pid_t child) const {
    if (count_ == 0 || static_cast<uint64_t>(count_) < limit / 2) return false;
    json.object("descriptors", [&] {
      json.number("count", count_);
      json.number("limit", static_cast<int64_t>(limit));
      if (child != 0) json.number("child_pid", child);
      write_commonest_kind(json);
    });
    return true;
  }

 private:
  using LinkText = char[kMaxPath];

  View kind_of(int number, LinkText& text) const {
    TextBuffer<128> link(folder_.view());
    const long size = sys::call(SYS_readlinkat, AT_FDCWD, link.add('/').number(number).c_str(), text, sizeof text);
    return kind_of_descriptor(View(text, std::max(size, 0L)));
  }

  // Finds the kind that more than half are of, if any, by Boyer and Moore's vote.
  void write_commonest_kind(Json& json) const {
    LinkText text;
    Path leader;
    size_t lead = 0;
    for (const int number : numbers_) {
      const View kind = kind_of(number, text);
      if (lead == 0) {
        leader.clear();
        leader.add(kind);
      }
      kind == leader.view() ? ++lead : --lead;
    }
    const auto is_alike = [&](int number) { return kind_of(number, text) == leader.view(); };
    if (2 * static_cast<size_t>(std::count_if(numbers_.begin(), numbers_.end(), is_alike)) > numbers_.size())
      write_masked_if_any(json, "most_are", leader.view());
  }

  TextBuffer<96> folder_;
  Numbers numbers_;
  int64_t count_ = 0;
  bool is_listed_ = false;
};

// A worker that has run out cannot even send its error, and its parent sees only a closed connection.
void write_childs_descriptors(Json& json, const Event& event) {
  const Deadline deadline = Deadline::after(50 * kMillisecond);
  const sys::File children(tasks::ThreadFile(event, event.thread, "children").c_str(), O_RDONLY);
  files::for_each_record(children, ' ', [&](View number) {
    const auto child = static_cast<pid_t>(parse_number(number));
    rlimit limit = {};
    if (child == sys::pid() || sys::call(SYS_prlimit64, child, RLIMIT_NOFILE, 0, &limit) != 0) return true;
    return !Table(files::ProcPath(child, "fd").view()).write_if_short(json, limit.rlim_cur, child) &&
           !deadline.passed();
  });
}

void write_descriptor_use(Json& json, const Event& event) {
  const Table own(tasks::ThreadFile(event, event.thread, "fd").view());
  if (own.count() == 0) return;
  json.number("open_files", own.count());
  const bool is_short = own.write_if_short(json, soft_limit(event, "nofile"), 0);
  if (!is_short && (event.kind == EventKind::kException || event.is_state())) write_childs_descriptors(json, event);
  if (event.is_crash() && own.is_listed())
    json.list("full_files", [&] { write_full_files(json, event, own.numbers()); });
}

}  // namespace

void write_open_files(Json& json, const Capture& capture) {
  const Event& event = capture.event;
  if (event.is_crash()) {
    // Without a collector the thread has left the program's descriptors, and nothing could free it from a hung file.
    if (capture.in_collector) files::access.attempt([&] { write_descriptor_use(json, event); });
    return;
  }
  const cpython::ThreadStates states = cpython::states_of(event.thread);
  const auto is_handling = [](const auto& state) { return cpython::handled_exception(state.address) != 0; };
  if (event.is_state() && (event.exit_call.empty() || std::none_of(states.begin(), states.end(), is_handling))) return;
  write_descriptor_use(json, event);
  write_full_filesystems(json, capture);
}

}  // namespace segvcatch::sections
