// Rewrites the loader's tables so that calls reach other functions. Not for a signal handler.
#pragma once

#include <initializer_list>
#include <vector>

namespace segvcatch::patch {

struct Redirect {
  const char* name;
  void* from;
  void* to;
};

// Redirects calls from every library but this one, loaded now or later, to functions that `definers` export:
// it changes their symbols' values, each GOT slot that is already bound, and the pointers that preloaded wrappers of
// them have kept. Returns false if a write was refused.
bool redirect_exports(const std::vector<void*>& definers, const std::vector<Redirect>& redirects);

struct Import {
  const char* name;
  void* replacement;
};

// Redirects the calls of one library, which was loaded with RTLD_NOW. Returns false if a write was refused.
bool replace_imports(void* library, std::initializer_list<Import> imports);

}  // namespace segvcatch::patch
