// The report that needs no interpreter and no file: the signal, the crashing stack with native frames as
// module+offset, and the dump's path.
#pragma once

#include "capture/workspace.h"
#include "report/console.h"

namespace segvcatch {

class PlainReport {
 public:
  void clear();
  // Puts the crash into words, so that any thread can print it later, whatever becomes of the collector.
  void prepare(const Event& crash, const Workspace& workspace);

  // Each prints at most once. `print` prints the stack too.
  void print_stack(const Event& crash, Console& console, Deadline deadline);
  void print(const Event& crash, const Workspace& workspace, Console& console, Deadline deadline);
  // For when the reporter's report has been printed in its place.
  void drop() { stack_printed_ = ending_printed_ = true; }
  // For when the reporter has failed since: the next `print` says why, and gives the dump's path again.
  void reopen_ending() { ending_printed_ = false; }

 private:
  bool stack_printed_;
  bool ending_printed_;
  size_t size_;
  char stack_[1 << 17];
};

}  // namespace segvcatch
