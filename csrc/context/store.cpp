#include "context/store.h"

#include <pthread.h>
#include <sched.h>

#include "safe/memory.h"
#include "safe/sys.h"

namespace segvcatch::context {
namespace {

constexpr size_t kProcessKeys = 128;
constexpr size_t kThreadValues = 4096;
constexpr size_t kUnwoundValues = 32;
constexpr size_t kBreadcrumbs = 100;
constexpr size_t kCallers = 251;  // a prime, since pthread_t values lie a stack apart

// A thread other than the main one.
struct Caller {
  uint64_t pthread;
  uint64_t calls;
};

template <typename Content>
struct Record {
  std::atomic<uint64_t> serial;  // 0 while hidden; otherwise later records have higher ones
  Scope next;
  Content content;

  void hide() {
    serial.store(0, std::memory_order_relaxed);
    std::atomic_thread_fence(std::memory_order_release);
  }

  // A thread that could not be stopped may be writing it meanwhile.
  bool copy_to(Content& copy, uint64_t expected_serial) const {
    copy = content;
    std::atomic_thread_fence(std::memory_order_acquire);
    return expected_serial != 0 && serial.load(std::memory_order_relaxed) == expected_serial;
  }
};

template <size_t Capacity>
struct Table {
  size_t used;
  Record<Entry> records[Capacity];

  Record<Entry>* begin() { return records; }
  Record<Entry>* end() { return records + std::min(used, Capacity); }
};

Table<kProcessKeys + 1> process;  // one more, for a new value while the old one still shows
Table<kThreadValues> scoped;
Scope free_scoped;
Table<kUnwoundValues> unwound;  // a ring
Unwinding unwound_by[kUnwoundValues];
size_t unwound_count;
bool is_restored[kUnwoundValues];
Pace calls;
uint64_t main_pthread;  // 0 until it makes a call
Caller callers[kCallers];
Record<Breadcrumb> breadcrumbs[kBreadcrumbs + 1];  // likewise
size_t breadcrumb_count;
uint64_t last_serial;
uint64_t last_serial_before_fork;
bool dropped;
std::atomic<bool> locked;

// The GIL is enough, except on a free-threaded build and among subinterpreters.
struct Lock {
  Lock() {
    while (locked.exchange(true, std::memory_order_acquire)) sched_yield();
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() { locked.store(false, std::memory_order_release); }
};

// Only the main thread's call is progress by itself. The sampler decides whether another thread does the job.
void count_call() {
  const uint64_t self = pthread_self();
  Caller& caller = callers[self % kCallers];
  if (main_pthread == 0 && caller.pthread != self && sys::tid() == sys::pid()) main_pthread = self;
  if (self == main_pthread) return calls.note_step(clock::coarse_now());
  caller = {self, caller.calls + 1};
}

void show(Record<Entry>& record, uint64_t pthread, View key, Value value, View text) {
  record.content.pthread = pthread;
  record.content.value = value;
  record.content.key.assign(key);
  record.content.text.assign(text);
  record.serial.store(++last_serial, std::memory_order_release);
}

Record<Entry>& record_of(Scope link) { return scoped.records[link - 1]; }

// Whether the thread is in the block's task, or in one that it runs from there, as with asyncio.run.
bool applies(const Entry& entry) {
  constexpr int kDeepestContext = 64;
  if (entry.pthread == 0 || entry.task.context == 0) return true;
  uint64_t context = memory::get(entry.task.current_at);
  for (int i = 0; i < kDeepestContext && context != 0 && context != entry.task.context; ++i) {
    context = memory::get(context + entry.task.outer_offset);
  }
  return context == entry.task.context;
}

template <size_t Capacity>
bool has_later(Table<Capacity>& table, uint64_t pthread, View key, uint64_t serial) {
  return std::any_of(table.begin(), table.end(), [=](const Record<Entry>& other) {
    return other.serial > serial && other.content.pthread == pthread && other.content.key.view() == key &&
           applies(other.content);
  });
}

// It keeps its serial, so that an inner block's value still wins over an outer one's, and a later round's over both.
void keep_unwound(const Record<Entry>& ended, const Unwinding& unwinding) {
  const size_t index = unwound_count++ % kUnwoundValues;
  Record<Entry>& record = unwound.records[index];
  record.hide();
  record.content = ended.content;
  record.content.pthread = 0;
  unwound_by[index] = unwinding;
  unwound.used = std::max(unwound.used, index + 1);
  record.serial.store(ended.serial.load(std::memory_order_relaxed), std::memory_order_release);
}

bool has_later_restored(View key, uint64_t serial) {
  for (size_t i = 0; i < kUnwoundValues; ++i) {
    if (is_restored[i] && unwound.records[i].serial > serial && unwound.records[i].content.key.view() == key)
      return true;
  }
  return false;
}

}  // namespace

void set(View key, Value value, View text) {
  ShortText<64> kept_key;
  kept_key.assign(key);
  const Lock lock;
  count_call();
  Record<Entry>* old = nullptr;
  Record<Entry>* spare = nullptr;
  Record<Entry>* stalest = nullptr;
  size_t shown = 0;
  for (Record<Entry>& record : process) {
    const uint64_t serial = record.serial.load(std::memory_order_relaxed);
    if (serial == 0) {
      spare = &record;
      continue;
    }
    ++shown;
    if (record.content.key.view() == kept_key.view()) old = &record;
    if (stalest == nullptr || serial < stalest->serial.load(std::memory_order_relaxed)) stalest = &record;
  }
  if (value.kind != Kind::kNone) {
    show(spare != nullptr ? *spare : process.records[process.used++], 0, key, value, text);
    if (old == nullptr && shown == kProcessKeys) {
      old = stalest;
      dropped = true;
    }
  }
  if (old != nullptr) old->hide();
}

void push(Scope& scope, const Task& task, View key, Value value, View text) {
  const Lock lock;
  count_call();
  Scope link = free_scoped;
  if (link != kEmptyScope) {
    free_scoped = record_of(link).next;
  } else if (scoped.used < kThreadValues) {
    link = static_cast<Scope>(++scoped.used);
  } else {
    dropped = true;
    return;
  }
  record_of(link).next = scope;
  record_of(link).content.task = task;
  scope = link;
  show(record_of(link), pthread_self(), key, value, text);
}

void pop(Scope& scope, uint64_t task_context, const Unwinding* by_exception) {
  const Lock lock;
  count_call();
  Scope* place = &scope;
  while (*place != kEmptyScope && record_of(*place).content.task.context != task_context)
    place = &record_of(*place).next;
  if (*place == kEmptyScope) place = &scope;
  const Scope link = *place;
  if (link == kEmptyScope) return;
  if (by_exception != nullptr) keep_unwound(record_of(link), *by_exception);
  record_of(link).hide();
  *place = record_of(link).next;
  record_of(link).next = free_scoped;
  free_scoped = link;
}

void add_breadcrumb(View message, bool is_progress) {
  const Microseconds time = clock::calendar();
  const Lock lock;
  if (is_progress) count_call();
  Record<Breadcrumb>& record = breadcrumbs[breadcrumb_count % std::size(breadcrumbs)];
  record.hide();
  record.content.time = time;
  record.content.message.assign(message);
  record.serial.store(++last_serial, std::memory_order_release);
  ++breadcrumb_count;
}

void after_fork() {
  locked = false;
  last_serial_before_fork = last_serial;
  main_pthread = pthread_self();
  calls.restart(clock::coarse_now());
  // A new thread may get the pthread_t of one that did not come along.
  for (Record<Entry>& record : scoped) {
    if (record.content.pthread != pthread_self()) record.hide();
  }
}

void for_each_entry(uint64_t pthread, bool with_process, void (*visit)(const Entry&, void*), void* argument) {
  const auto visit_latest = [&](auto& table, uint64_t owner) {
    for (const Record<Entry>& record : table) {
      Entry copy;
      const uint64_t serial = record.serial;
      if (record.content.pthread != owner || !record.copy_to(copy, serial) || !applies(copy)) continue;
      copy.is_inherited = serial <= last_serial_before_fork;
      const bool is_overlaid = (owner == 0 && has_later(scoped, pthread, copy.key.view(), 0)) ||
                               (with_process && has_later_restored(copy.key.view(), 0));
      if (!is_overlaid && !has_later(table, owner, copy.key.view(), serial)) visit(copy, argument);
    }
  };
  if (with_process) visit_latest(process, 0);
  visit_latest(scoped, pthread);
  for (size_t i = 0; with_process && i < kUnwoundValues; ++i) {
    Entry copy;
    const uint64_t serial = is_restored[i] ? unwound.records[i].serial.load() : 0;
    if (serial == 0 || !unwound.records[i].copy_to(copy, serial)) continue;
    copy.is_inherited = serial <= last_serial_before_fork;
    if (!has_later_restored(copy.key.view(), serial)) visit(copy, argument);
  }
}

void for_each_breadcrumb(void (*visit)(const Breadcrumb&, void*), void* argument) {
  const size_t count = breadcrumb_count;
  for (size_t i = count - std::min(count, kBreadcrumbs); i < count; ++i) {
    const Record<Breadcrumb>& record = breadcrumbs[i % std::size(breadcrumbs)];
    Breadcrumb copy;
    if (record.copy_to(copy, record.serial)) visit(copy, argument);
  }
}

bool has_entries(uint64_t pthread) {
  const auto is_theirs = [=](const Record<Entry>& record) {
    return record.serial != 0 && record.content.pthread == pthread && applies(record.content);
  };
  return std::any_of(scoped.begin(), scoped.end(), is_theirs);
}

bool has_dropped_entries() { return dropped; }

const Pace& pace() { return calls; }

uint64_t count_calls_of(uint64_t pthread) {
  const Caller caller = callers[pthread % kCallers];
  return caller.pthread == pthread ? caller.calls : 0;
}

void restore_unwound(const Unwinding& unwinding) {
  for (size_t i = 0; i < std::min(unwound.used, kUnwoundValues); ++i) is_restored[i] |= unwound_by[i] == unwinding;
}

void forget_restored() { std::fill(std::begin(is_restored), std::end(is_restored), false); }

}  // namespace segvcatch::context
