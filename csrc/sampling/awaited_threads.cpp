#include "sampling/awaited_threads.h"

#include "cpython/locals.h"
#include "cpython/name_uses.h"
#include "sampling/event_loop.h"
#include "sampling/known_code.h"

namespace segvcatch::watch {
namespace {

using cpython::CodePart;
using cpython::Frame;
using cpython::NameUse;
using cpython::NameUses;
using cpython::Object;

constexpr size_t kNamesInPollingLoop = 16;  // a longer loop does work of its own
constexpr size_t kNamesInBareLoop = 8;      // the compiler writes its condition twice
constexpr size_t kMaxFrames = 8;

constexpr View kSleeps[] = {"sleep", "pause", "sigwait"};
// A metrics thread watches a queue by these, and a heartbeat its signal to stop.
constexpr View kLookingMethods[] = {"qsize", "empty", "full", "is_set", "wait", "locked", "is_alive", "done"};
constexpr View kSharedTypes[] = {
    "Thread",       "Event",        "Queue", "Condition", "Semaphore", "Barrier", "_queue.SimpleQueue",
    "_thread.lock", "_thread.RLock"};
constexpr View kContainers[] = {"list", "dict", "set", "collections.deque"};

template <typename Names>
bool has_any_base(Object object, const Names& names) {
  const Object type = cpython::type_of(object);
  return std::any_of(std::begin(names), std::end(names), [type](View name) { return cpython::base_named(type, name); });
}

bool has_base(Object object, View name) { return cpython::base_named(cpython::type_of(object), name) != 0; }

Object self_of(const Frame& frame) { return cpython::local_in_slot(frame, 0).value; }

bool sleeps(const NameUses& line) {
  return std::any_of(line.begin(), line.end(),
                     [](const NameUse& use) { return cpython::is_one_of(use.name, kSleeps); });
}

bool is_pools_frame(const Frame& frame) {
  return is_in_file(frame, "/concurrent/futures/") || is_in_file(frame, "/multiprocessing/pool.py");
}

// Its outermost frame is Thread._bootstrap.
Object thread_object_of(const RunningStack& frames) {
  if (frames.size() == 0 || !cpython::runs_function(frames[frames.size() - 1], "_bootstrap")) return 0;
  return self_of(frames[frames.size() - 1]);
}

}  // namespace

void AwaitedThreads::clear() {
  objects_.clear();
  names_.clear();
  joins_ = pools_ = non_daemons_ = false;
}

bool AwaitedThreads::has(Object object) const {
  return std::find(objects_.begin(), objects_.end(), object) != objects_.end();
}

void AwaitedThreads::add(Object object) {
  if (object != 0 && !has(object)) objects_.add(object);
  joins_ = joins_ || has_base(object, "Thread");
}

void AwaitedThreads::add_names_of(const Frame& frame, bool has_run) {
  NameUses uses;
  cpython::read_name_uses(frame, CodePart::kLine, uses);
  for (const NameUse& use : uses) {
    if (has_any_base(use.value, kSharedTypes)) add(use.value);
  }
  if (!has_run || !sleeps(uses)) return;
  cpython::read_name_uses(frame, CodePart::kLoop, uses);
  if (uses.size() > kNamesInPollingLoop) return;
  for (const NameUse& use : uses) {
    if (has_any_base(use.value, kSharedTypes) || has_any_base(use.value, kContainers)) add(use.value);
    if (!use.is_stored && use.value != 0) names_.add(use.name);
    // Threads and futures are mostly kept in lists.
    pools_ |= has_base(use.value, "Future") || has_base(cpython::item_of(use.value, 0), "Future");
    for (int64_t i = 0; i < 32 && has_base(cpython::item_of(use.value, i), "Thread"); ++i) {
      add(cpython::item_of(use.value, i));
    }
  }
}

void AwaitedThreads::add_wait_of(const RunningStack& frames, bool has_run) {
  const size_t waiting = count_waiting_frames(frames);
  for (size_t i = 0; i < waiting; ++i) {
    if (has_any_base(self_of(frames[i]), kSharedTypes)) add(self_of(frames[i]));
    non_daemons_ |= cpython::runs_function(frames[i], "_shutdown");
    pools_ |= kind_of(frames[i]) == CodeKind::kEventLoop || is_pools_frame(frames[i]);
  }
  if (waiting == frames.size()) return;
  const Frame& caller = frames[waiting];
  pools_ |= is_pools_frame(caller);
  add_names_of(caller, has_run);
  // As in fsspec, which hands a coroutine to another thread's loop and waits.
  for (int64_t slot = 0; waiting != 0 && slot < std::min<int64_t>(cpython::count_slots(caller), 16); ++slot) {
    if (const Object value = cpython::local_in_slot(caller, slot).value; has_base(value, "BaseEventLoop")) add(value);
  }
}

bool AwaitedThreads::is_joined(const RunningStack& frames) const {
  const Object thread = thread_object_of(frames);
  int64_t is_daemon = 1;
  if (non_daemons_) cpython::read_int(cpython::attribute_of(thread, "_daemonic"), is_daemon);
  return has(thread) || is_daemon == 0;
}

bool AwaitedThreads::is_served_by(const Frame& frame) const {
  NameUses uses;
  cpython::read_name_uses(frame, CodePart::kWhole, uses);
  for (const NameUse* use = uses.begin(); use != uses.end(); ++use) {
    if (use->is_stored && !use->is_private && std::find(names_.begin(), names_.end(), use->name) != names_.end())
      return true;
    const bool only_looks =
        use + 1 != uses.end() && use[1].owner == use->value && cpython::is_one_of(use[1].name, kLookingMethods);
    if (has(use->value) && !only_looks) return true;
  }
  return false;
}

bool AwaitedThreads::includes(const RunningStack& frames) const {
  if (is_joined(frames)) return true;
  if (const Object loop = find_event_loop(frames); loop != 0 && has(loop)) return true;
  size_t searched = 0;
  for (size_t i = frames.size(); i > 0 && searched < kMaxFrames; --i) {
    const Frame& frame = frames[i - 1];
    if (is_machinery(kind_of(frame))) continue;
    ++searched;
    if (pools_ && (is_pools_frame(frame) || is_in_file(frame, "/anyio/"))) return true;
    if ((!objects_.empty() || !names_.empty()) && is_served_by(frame)) return true;
  }
  return false;
}

bool only_stays_alive(const RunningStack& frames) {
  const size_t waiting = count_waiting_frames(frames);
  if (waiting == frames.size()) return false;
  for (size_t i = waiting; i < frames.size(); ++i) {
    const bool is_top = cpython::runs_function(frames[i], "<module>") || cpython::runs_function(frames[i], "main");
    if (!is_top && (i == waiting || kind_of(frames[i]) == CodeKind::kOwn)) return false;
  }
  NameUses uses;
  cpython::read_name_uses(frames[waiting], CodePart::kLine, uses);
  if (waiting == 0 ? !sleeps(uses) : !has_base(self_of(frames[waiting - 1]), "Event")) return false;
  cpython::read_name_uses(frames[waiting], CodePart::kLoop, uses);
  const bool stores = std::any_of(uses.begin(), uses.end(), [](const NameUse& use) { return use.is_stored; });
  return !stores && uses.size() <= kNamesInBareLoop;
}

}  // namespace segvcatch::watch
