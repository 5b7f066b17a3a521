#include "sampling/timed_loop.h"

#include "cpython/name_uses.h"
#include "safe/clock.h"
#include "sampling/known_code.h"

namespace segvcatch::watch {
namespace {

constexpr size_t kMaxFrames = 64;

bool is_clock(const cpython::NameUse& use) {
  constexpr View kClocks[] = {"time",         "time_ns",         "monotonic",     "monotonic_ns",
                              "perf_counter", "perf_counter_ns", "default_timer", "process_time",
                              "thread_time",  "datetime",        "now",           "timeit"};
  return cpython::is_one_of(use.name, kClocks);
}

bool holds_time(const cpython::NameUse& use) {
  constexpr View kTypes[] = {"float", "int", "datetime.datetime", "datetime.timedelta"};
  return std::any_of(std::begin(kTypes), std::end(kTypes),
                     [&](View type) { return cpython::has_type_named(use.value, type); });
}

bool tests_only_the_time(const cpython::NameUses& condition) {
  bool reads_clock = false;
  for (size_t i = 0; i < condition.size(); ++i) {
    const cpython::NameUse& use = condition[i];
    const bool is_owner = use.value != 0 && i + 1 < condition.size() && condition[i + 1].owner == use.value;
    if (holds_time(use) || is_owner) continue;
    if (!is_clock(use)) return false;
    reads_clock = true;
  }
  return reads_clock;
}

}  // namespace

bool is_in_timed_loop(const RunningStack& frames) {
  for (size_t i = 0; i < std::min(frames.size(), kMaxFrames); ++i) {
    cpython::NameUses condition;
    if (cpython::read_name_uses(frames[i], cpython::CodePart::kWhileCondition, condition))
      return kind_of(frames[i]) == CodeKind::kOwn && tests_only_the_time(condition);
  }
  return false;
}

bool is_seen_to_move(const cpython::Frame& frame) {
  constexpr int kBursts = 32;
  constexpr int kReadsInBurst = 32;
  constexpr Microseconds kPause = 50;  // the thread may need this processor
  const int64_t first = cpython::instruction_offset(frame);
  const Deadline deadline = Deadline::after(10 * kMillisecond);
  for (int burst = 0; burst < kBursts && !deadline.passed(); ++burst) {
    for (int read = 0; read < kReadsInBurst; ++read) {
      memory::forget_cache();
      if (cpython::instruction_offset(frame) != first) return true;
    }
    clock::sleep(kPause);
  }
  return false;
}

}  // namespace segvcatch::watch
