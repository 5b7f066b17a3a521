#include "watch/stall.h"

#include <utility>

#include "report/console.h"
#include "report/terminal_text.h"
#include "safe/sys.h"
#include "sampling/proxy.h"
#include "sampling/status.h"
#include "shared/file_names.h"

namespace segvcatch {
namespace {

using watch::status;

void log(const Text& line) {
  watch::proxy::run([&] {
    Console console = {};
    console.open();
    console.write(line.view(), Deadline::after(kSecond));
  });
}

// The same number of bytes, so that the file is whole at every moment.
void mark_resumed(const char* path) {
  constexpr View kKey = "\"resumed\":";
  const sys::File file(path, O_RDWR);
  char start[shared::file_names::kHeadBytes];
  const View text(start, std::max(file.read(start, sizeof start), 0L));
  const size_t at = text.find(kKey) + kKey.size();
  if (contains(text, kKey) && starts_with(skip(text, at), "false")) sys::call(SYS_pwrite64, file.fd(), "true ", 5, at);
}

}  // namespace

void Stall::clear() { tree_progress_ = last_scan_ = hung_since_ = 0; }

Microseconds Stall::latest_progress(Microseconds limit) {
  constexpr uint64_t kBusyTicksEachSecond = 2;  // of a hundred
  const Microseconds now = clock::now();
  const Microseconds known = std::max(watch::progress().last(), tree_progress_);
  // The scan before the last gives the unwatched members' times something to be compared with.
  const bool is_first_scan = last_scan_ <= known;
  const Microseconds pause = is_first_scan ? limit / 2 : (hung_since_ == 0 ? limit : 0);
  if (now - known < pause || (hung_since_ != 0 && now - last_scan_ < std::min(limit / 2, 10 * kSecond))) return known;

  const watch::ProcessTree::Activity activity = tree_.scan(status.process, status.role, status.ancestors);
  // A job that states its progress is not moving just because some helper is.
  const uint64_t busy_ticks = unwatched_cpu_ticks_ + 1 + kBusyTicksEachSecond * (now - last_scan_) / kSecond;
  const bool helpers_work = !is_first_scan && !watch::has_calls() && activity.unwatched_cpu_ticks > busy_ticks;
  unwatched_cpu_ticks_ = activity.unwatched_cpu_ticks;
  last_scan_ = now;
  // A notice's time is rounded, so the same progress reads a little differently each time.
  if (activity.progress > known + kSecond / 5) tree_progress_ = std::min(activity.progress, now - 1);
  if (helpers_work) tree_progress_ = now - 1;
  return std::max(known, tree_progress_);
}

bool Stall::has_become_hang(Microseconds limit) {
  if (limit == 0) return false;
  const Microseconds progress = latest_progress(limit);
  if (hung_since_ != 0 && progress > hung_since_) {
    TextBuffer<128> line("segvcatch: pid ");
    line.number(status.process).add(" is moving again, after ").number((progress - hung_since_) / kSecond).add(" s\n");
    if (was_logged_) log(line);
    note_end();
  }
  if (hung_since_ != 0 || last_scan_ - progress < limit) return false;
  hung_since_ = progress;
  return true;
}

const snapshot::Result& Stall::report_hang(int64_t rank, const watch::Place& place) {
  Event event = {};
  event.kind = EventKind::kHang;
  snapshot::take(event, settings::current().timeout, dump_);
  // A worker that waits for its hung parent has nothing to add to the log.
  was_logged_ = !status.is_idle_child();
  if (!was_logged_) return dump_;
  TextBuffer<3 * kMaxPath> line("segvcatch: no progress for ");
  line.number((event.began - hung_since_) / kSecond).add(" s (pid ").number(event.pid);
  if (rank >= 0) line.add(", rank ").number(rank);
  line.add(')');
  if (place.is_known()) {
    add_printable(add_printable(line.add(", in "), place.function).add(" ("), file_name(place.file));
    line.add(':').number(place.line).add(')');
  }
  line.add(". The job goes on. ");
  if (dump_.is_saved()) {
    add_shell_word(line.add("Snapshot: segvcatch symbolize "), dump_.path);
  } else {
    add_printable(line.add("No snapshot was taken: "), dump_.problem);
  }
  log(line.add('\n'));
  return dump_;
}

void Stall::note_end() {
  if (std::exchange(hung_since_, 0) != 0 && dump_.is_saved()) mark_resumed(dump_.path);
}

}  // namespace segvcatch
