// Stores each frame, place and text once, for good. It takes no lock, and two threads that race may both add an entry.
#pragma once

#include "hunt/state.h"
#include "safe/text.h"

namespace segvcatch::hunt::depot {

bool start(uint64_t bytes);
bool is_mostly_full();

// An entry is known by its key alone, which is a 64-bit hash of all that it stands for.
EntryId find(uint64_t key);
// `entry` has its key, and `tail` is stored after it. Returns 0 if there is no room.
EntryId add(const Entry& entry, size_t size, View tail = {});
EntryId keep_text(View text);

template <typename T>
const T& at(EntryId id) {
  return *reinterpret_cast<const T*>(ledger.depot + id * sizeof(uint64_t));
}

inline View text_at(EntryId id) {
  return id != 0 ? View(reinterpret_cast<const char*>(&at<TextEntry>(id) + 1), at<TextEntry>(id).size) : View();
}

}  // namespace segvcatch::hunt::depot
