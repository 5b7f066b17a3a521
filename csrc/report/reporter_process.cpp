#include "report/reporter_process.h"

#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "capture/environment.h"
#include "safe/arch.h"

namespace segvcatch {
namespace {

enum : uint8_t { kOutput = 0, kErrors = 1 };
enum : uint8_t { kReadEnd = 0, kWriteEnd = 1 };

struct Seconds : TextBuffer<32> {
  explicit Seconds(Microseconds span) { digits(span / kSecond, 10).add('.').digits(span % kSecond, 10, 6); }
};

}  // namespace

long ReporterProcess::open_pipes() {
  for (auto& ends : pipes_) {
    if (const long error = sys::call(SYS_pipe2, ends, O_CLOEXEC)) return error;
  }
  return 0;
}

void ReporterProcess::close_pipes(size_t which_end) {
  for (const auto& ends : pipes_) sys::call(SYS_close, ends[which_end]);
}

// It refuses a process of another user or Python, and one whose files it cannot see.
bool ReporterProcess::ask_recorder(const Settings& settings, View words, const Request& request) {
  if (recorder_.connect("visitor") != 0) return false;
  TextBuffer<2 * kMaxPath> body(request.dump_path);
  body.add('\0').add(facts.prefix);
  const PassedVariables variables(settings);
  TextBuffer<32> answer;
  if (variables.error() == 0 && open_pipes() == 0) {
    const auto files = {variables.fd(), pipes_[kOutput][kWriteEnd], pipes_[kErrors][kWriteEnd]};
    if (recorder_.send(words, body.view(), files) == 0) recorder_.receive(answer, request.to_report / 5);
    close_pipes(kWriteEnd);
    if (trim(answer.view()) == "taken") return true;
    close_pipes(kReadEnd);
  }
  recorder_.close();
  return false;
}

// Runs in our memory until it has called exec.
int ReporterProcess::exec() {
  sys::call(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
  const sys::File nothing("/dev/null", O_RDONLY);
  return interpreter_.exec({nothing.fd(), pipes_[kOutput][kWriteEnd], pipes_[kErrors][kWriteEnd]});
}

long ReporterProcess::start(const Settings& settings, const Request& request) {
  const View color = request.color ? "color" : "plain";
  const Seconds to_report(request.to_report);
  const Seconds in_all(request.in_all);
  TextBuffer<128> words("report ");
  words.add(color).add(' ').add(to_report.view()).add(' ').add(in_all.view());
  pid_ = 0;
  if (ask_recorder(settings, words.view(), request)) return 0;

  interpreter_.prepare(settings, facts.reporter_arguments.all(),
                       {request.dump_path, color, to_report.view(), in_all.view()});
  if (const long error = open_pipes()) return error;
  // Valgrind knows this clone only as a vfork, of which it makes a fork.
  const long flags = CLONE_VM | SIGCHLD | (facts.under_valgrind ? CLONE_VFORK : CLONE_UNTRACED);
  pid_ = arch::clone([](void* self) { return static_cast<ReporterProcess*>(self)->exec(); }, this,
                     stack_ + sizeof stack_, flags);
  close_pipes(kWriteEnd);
  return std::min(pid_, 0L);
}

bool ReporterProcess::receive(Text& output, Text& errors) {
  pollfd watched[] = {{pipes_[kOutput][kReadEnd], POLLIN, 0}, {pipes_[kErrors][kReadEnd], POLLIN, 0}};
  const timespec pause = clock::to_timespec(20 * kMillisecond);
  const long ready = sys::call(SYS_ppoll, watched, std::size(watched), &pause, 0, 0);
  if (ready <= 0) return ready == 0 || ready == -EINTR;
  for (const size_t stream : {kOutput, kErrors}) {
    if (watched[stream].revents == 0) continue;
    char chunk[4096];
    const long count = sys::call(SYS_read, watched[stream].fd, chunk, sizeof chunk);
    if (count <= 0) pipes_[stream][kReadEnd] = -1;  // poll passes over it
    if (count > 0 && stream == kErrors && errors.size() > sizeof chunk) errors.clear();
    if (count > 0) (stream == kOutput ? output : errors).add(View(chunk, count));
  }
  return pipes_[kOutput][kReadEnd] >= 0 || pipes_[kErrors][kReadEnd] >= 0;
}

int ReporterProcess::end(Microseconds grace, Deadline deadline) {
  if (pid_ == 0) {
    recorder_.close();  // the recorder then ends its worker
    return 0;
  }
  int status = 0;
  const auto is_reaped = [&] { return sys::call(SYS_wait4, pid_, &status, WNOHANG, 0) != 0; };
  if (!wait_until(deadline.at_most(grace), is_reaped)) {
    sys::call(SYS_kill, pid_, SIGKILL);
    wait_until(deadline.at_most(kSecond / 2), is_reaped);
  }
  return status;
}

}  // namespace segvcatch
