#include "collect/reporter.h"

#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "arm/config.h"
#include "collect/console.h"
#include "collect/descriptors.h"
#include "collect/environment.h"
#include "safe/signals.h"
#include "safe/soft_errors.h"
#include "unwind/arch.h"

namespace segvcatch::reporter {
namespace {

using Strings = List<const char*, 20000>;

Strings arguments;
Strings variables;
Pool<1024> made_arguments;
int output_pipe[2];
long start_error;
alignas(16) char launch_stack[32 << 10];

// What made the job's interpreter special could make the reporter's slow, noisy or crash as the job did.
bool is_passed_on(View name) {
  constexpr const char* kNeeded[] = {"PYTHONHOME", "PYTHONPLATLIBDIR", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX",
                                     "PYTHONUTF8"};
  constexpr const char* kDropped[] = {"LD_PRELOAD", "LD_AUDIT", "LD_DEBUG", "SEGVCATCH"};
  bool is_setting = false;
  config.settings.for_each([&](View setting) { is_setting |= take_until(setting, '=') == name; });
  return starts_with(name, "PYTHON") ? is_one_of(name, kNeeded) : !is_setting && !is_one_of(name, kDropped);
}

void prepare_command(const char* dump_path, Microseconds to_report, Microseconds in_all) {
  const auto seconds = [](Microseconds span) {
    return made_arguments.keep(
        TextBuffer<32>().digits(span / kSecond, 10).add('.').digits(span % kSecond, 10, 6).view());
  };
  arguments.clear();
  variables.clear();
  made_arguments.clear();
  arguments.add("");  // the interpreter's place
  config.reporter_arguments.for_each([](View argument) { arguments.add(argument.data()); });
  arguments.add(dump_path);
  arguments.add(console::wants_color() ? "color" : "plain");
  arguments.add(seconds(to_report).data());
  arguments.add(seconds(in_all).data());
  arguments.add(nullptr);

  variables.add("SEGVCATCH=0");  // a crash of the reporter starts no second one
  config.settings.for_each([](View setting) { variables.add(setting.data()); });
  for (View rest = environment::variables(); !rest.empty();) {
    View entry = take_until(rest, '\0');
    const char* whole = entry.data();
    if (is_passed_on(take_until(entry, '='))) variables.add(whole);
  }
  variables.add(nullptr);
}

void move_descriptor(long from, int to) {
  from == to ? sys::call(SYS_fcntl, to, F_SETFD, 0) : sys::call(SYS_dup3, from, to, 0);
}

// Runs in our memory until it has called exec.
int launch() {
  sys::call(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core = {};
  sys::call(SYS_prlimit64, 0, RLIMIT_CORE, &no_core, 0);
  move_descriptor(output_pipe[1], STDOUT_FILENO);
  descriptors::close_from(0, STDOUT_FILENO);
  for (const int fd : {STDIN_FILENO, STDERR_FILENO})
    move_descriptor(sys::call(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR), fd);
  // A scheduler that signals the whole process group must not end the report halfway.
  sys::change_mask(SIG_SETMASK, sys::signal_bit(SIGTERM) | sys::signal_bit(SIGINT) | sys::signal_bit(SIGHUP) |
                                    sys::signal_bit(SIGQUIT) | sys::signal_bit(SIGUSR1) | sys::signal_bit(SIGUSR2));
  long error = -ENOENT;
  config.interpreters.for_each([&](View path) {
    if (path != "/proc/self/exe" || *arguments[0] == '\0') arguments[0] = path.data();
    error = sys::call(SYS_execve, path.data(), arguments.begin(), variables.begin());
  });
  start_error = error;
  return 1;
}

// Returns its pid, or -errno.
long start() {
  start_error = sys::call(SYS_pipe2, output_pipe, O_CLOEXEC);
  if (start_error != 0) return start_error;
  const long child = arch::clone(launch, launch_stack + sizeof launch_stack, CLONE_VM | CLONE_UNTRACED | SIGCHLD);
  sys::call(SYS_close, output_pipe[1]);
  return child;
}

class Output {
 public:
  // Takes what the reporter has written, waiting a little for it. Returns false once it has closed the pipe.
  bool receive() {
    pollfd watched = {output_pipe[0], POLLIN, 0};
    const timespec pause = clock::to_timespec(20 * kMillisecond);
    const long ready = sys::call(SYS_ppoll, &watched, 1, &pause, 0, 0);
    if (ready <= 0) return ready == 0 || ready == -EINTR;
    char chunk[4096];
    const long count = sys::call(SYS_read, output_pipe[0], chunk, sizeof chunk);
    if (count > 0) text_.add(View(chunk, count));
    return count > 0;
  }

  // A NUL ends the report. Nothing is shown before it comes, so that half a report never reaches the log.
  void relay(Deadline deadline) {
    View rest = text_.view();
    if (!has_report_ && rest.find('\0') == View::npos) return;
    if (!has_report_) console::write_report(take_until(rest, '\0'), deadline);
    has_report_ = true;
    console::write(rest, deadline);
    text_.clear();
  }

  bool has_report() const { return has_report_; }

 private:
  TextBuffer<1 << 16> text_;
  bool has_report_ = false;
};

void explain_silence(bool timed_out, int status) {
  TextBuffer<128> why("the reporter ");
  if (start_error != 0) {
    why.add("could not start: ").error(start_error);
  } else if (timed_out) {
    why.add("did not finish in time");
  } else if (WIFSIGNALED(status)) {
    why.add("died of signal ").number(WTERMSIG(status));
  } else {
    why.add("failed with exit status ").number(WEXITSTATUS(status));
  }
  soft_errors::add("reporter", why.view());
}

}  // namespace

void run(const char* dump_path, const Budget& budget, void (*print_instead)()) {
  // Leaves time to print the plain report.
  const Deadline last = {budget.end.time - std::min(budget.report / 10, budget.end.left() / 4)};
  const Deadline report_due = last.at_most(budget.report);
  prepare_command(dump_path, report_due.left(), last.left());
  const long child = start();
  if (child < 0) {
    start_error = child;
    return explain_silence(false, 0);
  }
  Output output;
  bool timed_out = false;
  while (!timed_out && output.receive()) {
    output.relay(last);
    const bool is_late = !output.has_report() && report_due.passed();
    timed_out = last.passed() || (is_late && !config.uploads);
    if (is_late && config.uploads && !console::has_report()) print_instead();
  }
  int status = 0;
  const auto is_reaped = [&] { return sys::call(SYS_wait4, child, &status, WNOHANG, 0) != 0; };
  if (timed_out || !wait_until(last.at_most(100 * kMillisecond), is_reaped)) {
    sys::call(SYS_kill, child, SIGKILL);
    wait_until(budget.end.at_most(100 * kMillisecond), is_reaped);
  }
  if (!output.has_report()) explain_silence(timed_out, status);
}

}  // namespace segvcatch::reporter
