// The functions that the allocator stands in front of: glibc's, or those of another preloaded library.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <cstdint>

namespace segvcatch::hunt {

// Found at the first call, which may come before this library's constructors have run.
// Whoever redirects one of libc's functions also changes the pointers to it that preloaded libraries keep (see
// linker/patch.h). A pointer that must survive that is kept negated.
template <typename Signature, bool kSurvivesRedirection = false>
class Next {
 public:
  constexpr explicit Next(const char* name) : name_(name) {}

  Signature* get() {
    const intptr_t known = address_.load(std::memory_order_relaxed);
    return reinterpret_cast<Signature*>(kSign * (known != 0 ? known : find()));
  }
  bool is_known() const { return address_.load(std::memory_order_relaxed) != 0; }

  template <typename... Arguments>
  auto operator()(Arguments... arguments) {
    return get()(arguments...);
  }

 private:
  static constexpr intptr_t kSign = kSurvivesRedirection ? -1 : 1;

  __attribute__((noinline, cold)) intptr_t find() {
    return address_ = kSign * reinterpret_cast<intptr_t>(dlsym(RTLD_NEXT, name_));
  }

  const char* name_;
  std::atomic<intptr_t> address_{0};
};

template <typename... Functions>
void find_all(Functions&... functions) {
  (functions.get(), ...);
}

template <typename Signature>
using NextAllocator = Next<Signature, true>;

inline NextAllocator<void*(size_t)> next_malloc("malloc");

}  // namespace segvcatch::hunt

#define SEGVCATCH_EXPORT extern "C" __attribute__((visibility("default")))
