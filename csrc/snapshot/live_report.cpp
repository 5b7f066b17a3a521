#include "snapshot/live_report.h"

#include "capture/collector.h"
#include "report/reporter.h"
#include "report/terminal_text.h"
#include "safe/guard.h"
#include "safe/maps.h"
#include "safe/memory.h"
#include "safe/sys.h"
#include "snapshot/turn.h"

namespace segvcatch::live_report {
namespace {

// The reporter is the collector's child, so that the program gets no SIGCHLD and its wait() finds no stranger.
Collector collector;
std::atomic<pid_t> running_for;

struct Task {
  const snapshot::Result& dump;
  ReporterProcess& process;
  const Budget budget;
  Console console;
  Turn& turn;

  void work() {
    Reporter reporter(settings::current(), budget, process, console, nullptr);
    maps::clear();
    memory::open(true);
    const bool has_started = reporter.start(dump.path, dump.bytes);
    memory::close();
    turn.release();  // an upload can take long, and a SIGTERM may need the readers meanwhile
    while (has_started && reporter.follow()) continue;
    // Without an upload nothing is lost: `segvcatch symbolize` finds the names later.
    if (reporter.problem().empty() || !settings::current().uploads) return;
    TextBuffer<2 * kMaxPath> line("segvcatch: ");
    add_printable(add_printable(line, reporter.problem()).add(". This dump: "), dump.path).add('\n');
    console.write(line.view(), budget.end);
  }
};

}  // namespace

void run(const snapshot::Result& dump, ReporterProcess& process) {
  const Settings& settings = settings::current();
  if (!settings.report || !dump.is_saved()) return;
  collector.reset();
  running_for = sys::pid();
  Turn turn(Deadline::after(settings.timeout));
  Event event = {};
  event.describe_calling_thread();
  Task task = {dump, process, Budget::of(event, settings.timeout), {}, turn};
  task.console.open();
  if (turn)
    collector.run(
        event, task.budget, task.console.descriptor(), [](void* self) { static_cast<Task*>(self)->work(); }, &task);
  guard::leave_this_thread();
  running_for = 0;
}

void cancel(Deadline deadline) {
  if (running_for == sys::pid()) collector.cancel(deadline);
}

}  // namespace segvcatch::live_report
