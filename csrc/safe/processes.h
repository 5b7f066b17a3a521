// What /proc tells of other processes. It may be used in a signal handler.
#pragma once

#include <sys/types.h>

#include "safe/clock.h"

namespace segvcatch::watch {

struct ProcessStat {
  pid_t pid;  // 0 if there is no such process
  pid_t parent;
  char state;
  char name[16];
  uint32_t flags;
  uint32_t threads;
  uint64_t start_ticks;
};

ProcessStat stat_of(pid_t pid);
uint32_t count_threads();  // of the calling process; 0 if unknown

// Differs between processes whose variables give them different ranks. `add` takes each NAME=value.
struct RankVariables {
  uint16_t hash = 0;  // 0 if there is none
  int64_t rank = -1;

  void add(View entry);

 private:
  size_t rank_priority_ = SIZE_MAX;
};

struct Ancestor {
  ProcessStat stat;
  bool watched;  // the recorder says so
  bool same_rank;
};

using Ancestors = List<Ancestor, 12>;  // the parent first

void load_ancestors(pid_t pid, const RankVariables& own, Ancestors& ancestors);

}  // namespace segvcatch::watch
