#include "report/reporter_process.h"

#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "capture/descriptors.h"
#include "capture/environment.h"
#include "safe/arch.h"
#include "safe/signals.h"

namespace segvcatch {
namespace {

enum : uint8_t { kOutput = 0, kErrors = 1 };
enum : uint8_t { kReadEnd = 0, kWriteEnd = 1 };
constexpr int kCannotExec = 127;  // as in a shell

// What made the job's interpreter special could make the reporter's slow, noisy or crash as the job did.
bool is_passed_on(const Settings& settings, View name) {
  constexpr const char* kNeeded[] = {"PYTHONHOME", "PYTHONPLATLIBDIR", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX",
                                     "PYTHONUTF8"};
  constexpr const char* kDropped[] = {"LD_PRELOAD", "LD_AUDIT", "LD_DEBUG", "SEGVCATCH"};
  if (starts_with(name, "PYTHON")) return is_one_of(name, kNeeded);
  bool is_setting = false;
  if (starts_with(name, "SEGVCATCH_")) {
    settings.variables.for_each([&](View setting) { is_setting |= take_until(setting, '=') == name; });
  }
  return !is_setting && !is_one_of(name, kDropped);
}

// Returns a copy that is none of the three standard descriptors.
long move_out_of_the_way(int fd) { return sys::call(SYS_fcntl, fd, F_DUPFD, STDERR_FILENO + 1); }

}  // namespace

void ReporterProcess::prepare_arguments(const Request& request) {
  constexpr size_t kLastArguments = 5;
  const auto seconds = [this](Microseconds span) {
    return made_arguments_.keep(
        TextBuffer<32>().digits(span / kSecond, 10).add('.').digits(span % kSecond, 10, 6).view());
  };
  arguments_.clear();
  made_arguments_.clear();
  arguments_.add("");  // the interpreter's place
  facts.reporter_arguments.for_each([this](View argument) {
    if (arguments_.room() > kLastArguments) arguments_.add(argument.data());
  });
  arguments_.add(request.dump_path);
  arguments_.add(request.color ? "color" : "plain");
  arguments_.add(seconds(request.to_report).data());
  arguments_.add(seconds(request.in_all).data());
  arguments_.add(nullptr);
}

void ReporterProcess::prepare_variables(const Settings& settings) {
  variables_.clear();
  variables_.add("SEGVCATCH=0");  // a crash of the reporter starts no second one
  settings.variables.for_each([this](View setting) { variables_.add(setting.data()); });
  // The kernel reads the program's own strings, and its threads are stopped.
  for_each_variable([&](View entry, uint64_t address) {
    if (variables_.room() > 1 && is_passed_on(settings, take_until(entry, '='))) {
      variables_.add(reinterpret_cast<const char*>(address));
    }
  });
  variables_.add(nullptr);
}

// Runs in our memory until it has called exec.
int ReporterProcess::exec() {
  sys::call(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core = {};
  sys::call(SYS_prlimit64, 0, RLIMIT_CORE, &no_core, 0);
  const long output = move_out_of_the_way(pipes_[kOutput][kWriteEnd]);
  const long errors = move_out_of_the_way(pipes_[kErrors][kWriteEnd]);
  const long nothing = move_out_of_the_way(sys::File("/dev/null", O_RDONLY).fd());
  // Whatever cannot be replaced is closed, so that the reporter never has the job's streams.
  for (const auto& [from, to] : {std::pair{nothing, STDIN_FILENO}, {output, STDOUT_FILENO}, {errors, STDERR_FILENO}}) {
    if (sys::call(SYS_dup3, from, to, 0) < 0) sys::call(SYS_close, to);
  }
  descriptors::close_from(STDERR_FILENO + 1, -1);
  // A scheduler that signals the whole process group must not end the report halfway.
  sys::change_mask(SIG_SETMASK, sys::signal_bit(SIGTERM) | sys::signal_bit(SIGINT) | sys::signal_bit(SIGHUP) |
                                    sys::signal_bit(SIGQUIT) | sys::signal_bit(SIGUSR1) | sys::signal_bit(SIGUSR2));
  long error = -ENOENT;
  facts.interpreters.for_each([&](View path) {
    // Python finds its library from this argument, so the link to a deleted file goes by the file's earlier name.
    if (path != "/proc/self/exe" || *arguments_[0] == '\0') arguments_[0] = path.data();
    error = sys::call(SYS_execve, path.data(), arguments_.begin(), variables_.begin());
  });
  TextBuffer<512> why("cannot run ");
  why.add(first(arguments_[0], 400)).add(": ").error(error);
  sys::call(SYS_write, STDERR_FILENO, why.c_str(), why.size());
  return kCannotExec;
}

long ReporterProcess::start(const Settings& settings, const Request& request) {
  prepare_arguments(request);
  prepare_variables(settings);
  for (auto& ends : pipes_) {
    if (const long error = sys::call(SYS_pipe2, ends, O_CLOEXEC)) return error;
  }
  // Valgrind knows this clone only as a vfork, of which it makes a fork.
  const long flags = CLONE_VM | SIGCHLD | (facts.under_valgrind ? CLONE_VFORK : CLONE_UNTRACED);
  pid_ = arch::clone([](void* self) { return static_cast<ReporterProcess*>(self)->exec(); }, this,
                     stack_ + sizeof stack_, flags);
  for (const auto& ends : pipes_) sys::call(SYS_close, ends[kWriteEnd]);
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
  int status = 0;
  const auto is_reaped = [&] { return sys::call(SYS_wait4, pid_, &status, WNOHANG, 0) != 0; };
  if (!wait_until(deadline.at_most(grace), is_reaped)) {
    sys::call(SYS_kill, pid_, SIGKILL);
    wait_until(deadline.at_most(kSecond / 2), is_reaped);
  }
  return status;
}

}  // namespace segvcatch
