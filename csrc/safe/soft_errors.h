// What the capture could not get. The dump lists these last.
#pragma once

#include <sys/types.h>

#include "safe/text.h"

namespace segvcatch::soft_errors {

struct Entry {
  View stage;
  View message;
  pid_t thread;  // 0 if it concerns no one thread
};

// Enough to name each of a large job's threads once. The last entry says so if there were more.
constexpr size_t kMaxEntries = 1024;
inline List<Entry, kMaxEntries> entries;
inline Pool<kMaxEntries * 256> messages;

inline void clear() {
  entries.clear();
  messages.clear();
}

// Drops what another attempt will find out again for itself.
inline void keep_only(View stage) {
  const size_t count = entries.size();
  entries.clear();
  for (size_t i = 0; i < count; ++i) {
    if (const Entry entry = entries[i]; entry.stage == stage) entries.add(entry);
  }
}

// `stage` is a literal. The same error twice is listed once.
inline void add(View stage, View message, pid_t thread = 0) {
  const auto same = [&](const Entry& entry) { return entry.thread == thread && entry.message == message; };
  if (entries.full() || std::any_of(entries.begin(), entries.end(), same)) return;
  const bool is_last = entries.size() + 1 == kMaxEntries;
  entries.add(is_last ? Entry{"capture", "more errors are not listed", 0}
                      : Entry{stage, messages.keep(message), thread});
}

inline void add_errno(View stage, View message, long error) {
  TextBuffer<512> text(message);
  add(stage, text.add(": ").error(error).view());
}

}  // namespace segvcatch::soft_errors
