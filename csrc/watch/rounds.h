// What the watcher's thread does, and how often. Together it must cost under a thousandth of a core.
#pragma once

#include "report/reporter_process.h"
#include "watch/record.h"
#include "watch/request.h"
#include "watch/stall.h"

namespace segvcatch {

class Rounds {
 public:
  // For the thread that starts the watcher. It touches no file but those in /proc.
  void start();
  // For the watcher's thread, before all else.
  static void enter_thread();

  // Returns how long to sleep.
  Microseconds run_round();
  void report(const snapshot::Result& dump);
  void finish(bool succeeded);

  bool is_reporting() const { return is_reporting_; }
  // Whether the program's threads have all ended, so that the watcher alone keeps the process alive.
  bool is_alone() const { return is_alone_; }

 private:
  template <typename Read>
  void with_readers(Read read);
  void track_memory();
  void track_rank();
  void track_start();
  void track_progress();
  void poll();
  void deliver_stuck_sigterm();
  void identify(const Environment& environment);
  void renew_record();

  Record record_;
  Stall stall_;
  Requests requests_;
  watch::FrameSampler sampler_;
  ReporterProcess reporter_;
  snapshot::Result answer_;

  Microseconds started_, next_sample_, next_poll_, next_record_, last_record_, growing_until_;
  watch::RankVariables variables_;
  Rank inherited_rank_, recorded_rank_;
  uint64_t start_ticks_;  // 0 where /proc is another namespace's
  int torn_records_;
  bool is_first_round_;
  bool is_forked_;
  bool was_sigterm_pending_;
  bool is_alone_;
  bool has_cgroup_limit_, was_importing_, had_calls_;  // at the last record
  std::atomic<bool> is_reporting_;
};

}  // namespace segvcatch
