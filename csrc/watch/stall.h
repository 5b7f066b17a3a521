// The policy of a hang: one snapshot for each stall, a line in the log, and a note when progress returns.
#pragma once

#include "sampling/frame_samples.h"
#include "snapshot/snapshot.h"
#include "watch/process_tree.h"

namespace segvcatch {

// For the watcher's thread.
class Stall {
 public:
  void clear();

  // Returns true once for each stall, when neither the process nor its process tree has moved for `limit`.
  bool has_become_hang(Microseconds limit);
  // Takes the snapshot, and says so. `rank` is negative if unknown.
  const snapshot::Result& report_hang(int64_t rank, const watch::Place& place);
  // Records that the hang, if there was one, is over.
  void note_end();

 private:
  Microseconds latest_progress(Microseconds limit);

  watch::ProcessTree tree_;
  Microseconds tree_progress_;
  Microseconds last_scan_;
  uint64_t unwatched_cpu_ticks_;
  Microseconds hung_since_;  // the progress that a hang followed; 0 if there is no hang
  bool was_logged_;
  snapshot::Result dump_;
};

}  // namespace segvcatch
