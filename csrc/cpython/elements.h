// Counts an array's NaNs and infinities, and finds the range of its integers. Nothing else of its elements is kept.
#pragma once

#include "cpython/arrays.h"
#include "safe/clock.h"

namespace segvcatch::cpython {

struct Elements {
  int64_t read = 0;
  int64_t nan = 0;
  int64_t infinite = 0;
  int64_t integers = 0;  // how many places in memory the range is of
  int64_t minimum = INT64_MAX;
  int64_t maximum = INT64_MIN;  // INT64_MAX also stands for any larger one

  void add(const Elements& other);
};

// Serves one dump. Each array may take half of the bytes that the earlier ones left, so ask for the likeliest first.
class ElementReader {
 public:
  explicit ElementReader(Deadline deadline) : deadline_(deadline) { known_.clear(); }

  // A large array is read at both ends. Pages that would have to come from a file, swap or a device are left out.
  Elements summarize(const Array& array);

 private:
  static constexpr int64_t kBytes = 8 << 20;  // a few milliseconds' worth

  struct Known {
    uint64_t key;
    Elements elements;
  };

  Elements summarize_buffer(const Array& array);

  Deadline deadline_;
  int64_t bytes_left_ = kBytes;
  List<Known, 256> known_;
};

}  // namespace segvcatch::cpython
