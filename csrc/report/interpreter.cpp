#include "report/interpreter.h"

#include <sys/resource.h>
#include <unistd.h>

#include "capture/descriptors.h"
#include "capture/environment.h"

namespace segvcatch {

void Interpreter::prepare(const Settings& settings, View arguments, std::initializer_list<View> more) {
  arguments_.clear();
  more_arguments_.clear();
  arguments_.add("");  // the interpreter's place
  while (!arguments.empty() && arguments_.room() > more.size() + 1) arguments_.add(take_until(arguments, '\0').data());
  for (const View argument : more) arguments_.add(more_arguments_.keep(argument).data());
  arguments_.add(nullptr);

  variables_.clear();
  // The kernel reads the program's own strings.
  for_each_passed_variable(settings, [this](View /*entry*/, const char* original) {
    if (variables_.room() > 1) variables_.add(original);
  });
  variables_.add(nullptr);
}

int Interpreter::exec(const int (&streams)[3]) {
  constexpr int kCannotExec = 127;  // as in a shell
  const rlimit no_core = {};
  sys::call(SYS_prlimit64, 0, RLIMIT_CORE, &no_core, 0);
  long copies[3] = {};
  for (int fd = 0; fd < 3; ++fd) copies[fd] = sys::call(SYS_fcntl, streams[fd], F_DUPFD, STDERR_FILENO + 1);
  // Whatever cannot be replaced is closed, so that it never has the job's streams.
  for (int fd = 0; fd < 3; ++fd) {
    if (sys::call(SYS_dup3, copies[fd], fd, 0) < 0) sys::call(SYS_close, fd);
  }
  descriptors::close_from(STDERR_FILENO + 1, -1);
  // A scheduler that signals every process must not end its work halfway.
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

}  // namespace segvcatch
