// A rank and its descendants count as one: idle workers of a busy parent are not hung, nor is a launcher that waits.
#pragma once

#include "safe/processes.h"

namespace segvcatch::watch {

// A process is a rank if it has a group, or variables, that its nearest watched ancestor lacks.
Notice::Role find_role(const Ancestors& ancestors, const RankVariables& variables, bool has_own_group,
                       Notice::Role earlier);

class ProcessTree {
 public:
  struct Activity {
    Microseconds progress;         // the latest of any watched member
    uint64_t unwatched_cpu_ticks;  // in all, of members such as a compiler, of which nothing more can be known
  };

  // Reads every process's entry in /proc, so it is for a process that has stood still for a while.
  Activity scan(pid_t pid, Notice::Role role, const Ancestors& ancestors);

 private:
  struct Member {
    pid_t pid;
    pid_t parent;
    uint64_t cpu_ticks;
  };

  List<Member, 1 << 16> all_;  // sorted by parent
  List<Member, 1 << 16> to_visit_;
};

}  // namespace segvcatch::watch
