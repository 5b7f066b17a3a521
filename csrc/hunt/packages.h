// The packages to which the user has narrowed the hunt.
#pragma once

#include "hunt/state.h"
#include "safe/text.h"

namespace segvcatch::hunt {

inline bool has_chosen_packages() { return *options.packages != '\0'; }

// For "faiss", that is a file in faiss/ or faiss.libs/, or one such as faiss.py or libfaiss.so.1.
inline bool is_in_chosen_package(View path) {
  constexpr View kInstalled = "-packages/";  // the folders above it are no package's
  if (const size_t at = path.rfind(kInstalled); at != View::npos) path = skip(path, at + kInstalled.size());
  while (has_chosen_packages() && !path.empty()) {
    View part = take_until(path, '/');
    const View stem = take_until(part, '.');
    for (View names = options.packages; !names.empty();) {
      const View name = take_until(names, ',');
      if (stem == name || (starts_with(stem, "lib") && skip(stem, 3) == name)) return true;
    }
  }
  return false;
}

}  // namespace segvcatch::hunt
