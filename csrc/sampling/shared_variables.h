// What side threads may change. The main thread's frames show it too, where a heartbeat's counter would pass for
// progress.
#pragma once

#include "sampling/running_stack.h"

namespace segvcatch::watch {

class SharedVariables {
 public:
  void clear() { count_ = 0; }
  // Adds the objects that a thread's frames use, and the names that they assign to.
  void add(const RunningStack& frames);
  void add(const cpython::Frame& frame);
  bool has(cpython::Object object_or_name) const;

 private:
  static constexpr size_t kCapacity = 256;

  void add(cpython::Object object);

  cpython::Object objects_[kCapacity];  // a ring
  size_t count_;
};

}  // namespace segvcatch::watch
