// What the user has chosen, for an event to use. It is in static memory, which outlives the interpreter and does not
// depend on a sound heap.
#pragma once

#include <atomic>

#include "safe/clock.h"
#include "safe/text.h"

namespace segvcatch {

enum class LocalsMode : uint8_t { kNone, kTypes, kValues };

// A place in a job. Zero bytes are an unknown one.
class Rank {
 public:
  static constexpr int64_t kUnknown = -1;

  Rank() = default;
  Rank(int64_t number, int64_t world_size) : number_plus_one_(number + 1), world_size_(world_size) {}

  bool is_known() const { return number_plus_one_ > 0; }
  int64_t number() const { return number_plus_one_ - 1; }
  int64_t world_size() const { return world_size_; }  // 0 if unknown

 private:
  int64_t number_plus_one_ = 0;
  int64_t world_size_ = 0;
};

struct Settings {
  Microseconds timeout;
  size_t stack_bytes;
  uint64_t inputs;  // the most that a saved call may take; 0 for none
  LocalsMode locals;
  bool report;
  bool uploads;
  bool watch;
  Microseconds hang_time;  // 0 for never

  // From set_job.
  Rank rank;
  Pool<256> job_id;

  Pool<2 * kMaxPath> folder;         // the dump folder alone
  Pool<4 * kMaxPath> spare_folders;  // each without the user's id, which can change before the event
  Pool<8 * kMaxPath> variables;      // all settings as NAME=value, for the reporter
};

// There are two copies, so that a crash during a change finds the earlier settings whole.
namespace settings {

inline Settings copies[2] = {};
inline std::atomic<size_t> current_copy;

inline const Settings& current() { return copies[current_copy]; }

// For one thread at a time. `fill` must set every field.
template <typename Fill>
void change(Fill fill) {
  const size_t next = 1 - current_copy;
  fill(copies[next]);
  current_copy = next;
}

}  // namespace settings
}  // namespace segvcatch
