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
  uint32_t threads;
  uint64_t start_ticks;
  uint64_t cpu_ticks;  // its own, and those of the children that it has reaped
};

ProcessStat stat_of(pid_t pid);

// Differs between processes whose variables give them different ranks. `add` takes each NAME=value.
struct RankVariables {
  uint16_t hash = 0;  // 0 if there is none
  int64_t rank = -1;

  void add(View entry);

 private:
  size_t rank_priority_ = SIZE_MAX;
};

// What a watcher tells the watchers of related processes. It is the name of its thread, which they read in /proc:
// that takes no descriptor, file or privilege, and ends with the process.
struct Notice {
  enum class Role : char { kRoot = 'o', kRank = 'r', kGroupMember = 'g', kChild = 'c' };

  Role role;
  uint16_t rank_hash;
  Microseconds progress;  // the time of the latest, to a tenth of a second

  void post() const;  // for the watcher's thread
  // Returns the id of that process's watcher, or 0 if it has none.
  static pid_t find(pid_t process, Notice& notice);
};

struct Ancestor {
  ProcessStat stat;
  bool watched;
  bool same_rank;
};

using Ancestors = List<Ancestor, 12>;  // the parent first

void load_ancestors(pid_t pid, const RankVariables& own, bool look_for_watchers, Ancestors& ancestors);

}  // namespace segvcatch::watch
