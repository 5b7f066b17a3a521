#include "watch/recorder_start.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "capture/descriptors.h"
#include "report/interpreter.h"
#include "safe/arch.h"
#include "safe/facts.h"
#include "watch/readers.h"

namespace segvcatch {
namespace {

constexpr size_t kStackBytes = 32 << 10;

// A process in between starts the recorder and exits, which makes that an orphan.
struct Launch {
  Interpreter interpreter;
  int listener;
  bool adopts_orphans;
  alignas(16) char stacks[2][kStackBytes];
} launch;

int become_recorder(void* /*unused*/) {
  guard::adopt_this_thread();  // for a seccomp filter that traps
  const sys::File nothing("/dev/null", O_WRONLY);
  return launch.interpreter.exec({launch.listener, nothing.fd(), nothing.fd()});
}

int go_between(void* /*unused*/) {
  guard::adopt_this_thread();
  sys::call(SYS_setsid);
  sys::call(SYS_prctl, PR_SET_NAME, "segvcatch");
  descriptors::lift_limits();
  const long recorder =
      arch::clone(become_recorder, nullptr, launch.stacks[1] + kStackBytes, CLONE_VM | CLONE_VFORK | SIGCHLD);
  if (recorder > 0 && launch.adopts_orphans) {
    // The orphan would go back to the program, so this stays. It has no exit signal, which hides it from wait().
    guard::adopt_this_thread();
    descriptors::close_from(0, -1);
    sys::call(SYS_chdir, "/");
    sys::call(SYS_wait4, recorder, 0, 0, 0);
  }
  return 0;
}

}  // namespace

long start_recorder(int listener) {
  if (facts.interpreters.all().empty() || facts.recorder_arguments.all().empty()) return -ENOENT;
  int is_subreaper = 0;
  sys::call(SYS_prctl, PR_GET_CHILD_SUBREAPER, &is_subreaper);
  launch.listener = listener;
  launch.adopts_orphans = sys::pid() == 1 || is_subreaper != 0;
  long child = -EBUSY;
  with_readers([&] {
    launch.interpreter.prepare(settings::current(), facts.recorder_arguments.all(), {});
    // It has the program's handlers. SIGSYS may be seccomp's answer to clone.
    const sys::SignalSet mask = sys::change_mask(SIG_BLOCK, ~sys::signal_bit(SIGSYS));
    // One that stays must not share the memory of a program that may give up its privileges.
    const long flags = launch.adopts_orphans ? 0 : CLONE_VM | CLONE_VFORK;
    child = arch::clone(go_between, nullptr, launch.stacks[0] + kStackBytes, flags);
    guard::adopt_this_thread();
    if (child > 0 && !launch.adopts_orphans) sys::call(SYS_wait4, child, 0, __WALL, 0);
    sys::change_mask(SIG_SETMASK, mask);
  });
  return std::min(child, 0L);
}

}  // namespace segvcatch
