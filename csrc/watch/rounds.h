// What the sensor's thread does, and how often. Together it must cost under a thousandth of a core.
#pragma once

#include "safe/processes.h"
#include "sampling/frame_samples.h"
#include "watch/ending.h"
#include "watch/link.h"

namespace segvcatch {

// Zeroed memory is one that has not started.
class Rounds {
 public:
  // Returns how long to sleep.
  Microseconds run_round();
  // Tells the recorder. A process that may take the recorder with it then waits a moment for the journal; `extend`
  // hears how long.
  void announce(const Ending& ending, void (*extend)(Deadline));

  Link& link() { return link_; }
  // Whether the program's threads have all ended, so that the sensor alone keeps the process alive.
  bool is_alone() const { return is_alone_; }

  // Another thread has sent the recorder a dump, or wants it to have the state.
  static inline std::atomic<bool> has_sent_dump, wants_state;

 private:
  void start();
  void poll();
  void track_memory();
  void track_progress();
  void track_start();
  Microseconds sample_rank();

  void keep_in_touch();
  void obey(View packet);
  void send_identity();
  void send_settings();
  void send_memory_history();
  void send_state(View kind, Event event);
  void send_status();
  void add_status(Text& words) const;
  void await_journal(View words, View body, void (*extend)(Deadline));
  int stall_stage() const;

  Link link_;
  watch::FrameSampler sampler_;

  Microseconds started_, next_poll_, next_sample_, next_state_, last_state_, last_whole_state_, alert_until_;
  Microseconds last_history_, state_cost_, progress_in_state_;
  watch::RankVariables variables_;
  Rank sent_rank_;
  uint64_t start_ticks_;    // 0 where /proc is another namespace's
  uint32_t sent_settings_;  // their checksum
  int sent_stage_;
  int torn_states_;
  bool needs_identity_, has_news_, has_grown_, has_state_, has_ended_, has_warned_;
  bool had_pending_signal_;
  bool is_alone_;
  bool has_cgroup_limit_, was_importing_, had_calls_, was_idle_;  // at the last state
};

}  // namespace segvcatch
