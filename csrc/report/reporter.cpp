#include "report/reporter.h"

#include <sys/wait.h>

#include <utility>

#include "safe/facts.h"
#include "safe/memory_room.h"

namespace segvcatch {
namespace {

constexpr uint64_t kMegabyte = 1 << 20;
// The reporter takes about 30 MB for a torch job, as much again with boto3, and more for a large dump.
constexpr uint64_t kBytesToReport = 48 * kMegabyte;
constexpr uint64_t kBytesToUpload = 40 * kMegabyte;
constexpr uint64_t kBytesForEachByteOfDump = 12;
// Other ranks' reporters may start at the same moment. Where the kernel kills a whole cgroup at once, being its first
// choice protects no one, so the reporter is killed before that.
constexpr uint64_t kLeastBytesLeft = 16 * kMegabyte;
constexpr Microseconds kBetweenMemoryChecks = 20 * kMillisecond;

}  // namespace

bool Reporter::has_room(size_t dump_bytes) {
  const uint64_t needed =
      kBytesToReport + (settings_.uploads ? kBytesToUpload : 0) + kBytesForEachByteOfDump * dump_bytes;
  const uint64_t room = memory_room();
  if (room >= needed) return true;
  problem_.add("the reporter did not start: it needs ").digits(needed / kMegabyte, 10).add(" MB of memory, and ");
  problem_.digits(room / kMegabyte, 10).add(" MB are left");
  return false;
}

bool Reporter::start(const char* dump_path, size_t dump_bytes) {
  if (facts.interpreters.all().empty()) {
    problem_.add("the reporter did not start: this program has no Python interpreter to run it");
    return false;
  }
  if (!has_room(dump_bytes)) return false;
  // Leaves time to print the plain report.
  last_ = {budget_.end.time - std::min(budget_.report / 10, budget_.end.left() / 4)};
  report_due_ = last_.at_most(budget_.report);
  const long error = process_.start(settings_, {dump_path, console_.wants_color(), report_due_.left(), last_.left()});
  if (error != 0) problem_.add("the reporter could not start: ").error(error);
  return error == 0;
}

// A NUL ends the report. Nothing is shown before it comes, so that half a report never reaches the log.
bool Reporter::relay() {
  const bool is_open = process_.receive(output_, errors_);
  View rest = output_.view();
  if (!has_report_ && rest.find('\0') == View::npos) return is_open;
  if (!std::exchange(has_report_, true)) {
    plain_report_.drop();
    console_.write(take_until(rest, '\0'), last_);
  }
  console_.write(rest, last_);
  output_.clear();
  return is_open;
}

// The last line of its stderr says what it was doing, or why it failed.
void Reporter::add_last_error() {
  const View all = trim(errors_.view());
  if (!all.empty()) problem_.add(": ").add(skip(all, all.rfind('\n') + 1));
}

// With a reason, it is killed at once.
void Reporter::end(View reason) {
  const int status = process_.end(reason.empty() ? kSecond / 2 : 0, budget_.end);
  if (reason.empty() && status == 0 && has_report_) return;
  problem_.add("the reporter ");
  if (!reason.empty()) {
    problem_.add(reason);
  } else if (WIFSIGNALED(status)) {
    problem_.add("died of signal ").number(WTERMSIG(status));
  } else {
    status == 0 ? problem_.add("gave no report") : problem_.add("failed with exit status ").number(WEXITSTATUS(status));
  }
  add_last_error();
}

bool Reporter::follow() {
  problem_.clear();
  View reason;
  for (Deadline memory_check = Deadline::after(kBetweenMemoryChecks); reason.empty() && relay();) {
    const bool is_late = !has_report_ && report_due_.passed();
    if (last_.passed() || (is_late && !settings_.uploads)) {
      reason = "did not finish in time";
    } else if (is_late && !std::exchange(was_late_, true)) {
      problem_.add("the reporter is late, and goes on for the upload");
      add_last_error();
      return true;
    } else if (memory_check.passed()) {
      if (memory_room() < kLeastBytesLeft) reason = "was stopped, since memory was about to run out";
      memory_check = Deadline::after(kBetweenMemoryChecks);
    }
  }
  end(reason);
  return false;
}

}  // namespace segvcatch
