#include "hooks/thread_count.h"

#include <pthread.h>

#include "safe/files.h"

namespace segvcatch::thread_count {
namespace {

constexpr View kPath = "/proc/self/stat";
constexpr int kFieldsBeforeCount = 17;  // after the name
// A fork of a very large process takes seconds. subprocess runs the hooks too, and no reading follows there.
constexpr Microseconds kLongestFork = 10 * kSecond;

std::atomic<pthread_t> forking_thread;
Deadline expiry;
int hidden;

FILE* open_corrected_copy() {
  TextBuffer<1024> line;
  if (!files::read_start(kPath.data(), line)) return nullptr;
  View rest = skip(line.view(), line.view().rfind(')') + 2);
  for (int field = 0; field < kFieldsBeforeCount; ++field) take_until(rest, ' ');
  TextBuffer<1024> copy(first(line.view(), line.size() - rest.size()));
  copy.number(std::max<int64_t>(static_cast<int64_t>(parse_number(take_until(rest, ' '))) - hidden, 1));
  copy.add(' ').add(rest).add('\n');
  FILE* file = fmemopen(nullptr, copy.size() + 1, "w+");
  if (file != nullptr && (fputs(copy.c_str(), file) < 0 || fseek(file, 0, SEEK_SET) != 0)) {
    fclose(file);
    return nullptr;
  }
  return file;
}

}  // namespace

void hide_from_next_reading(int threads) {
  hidden = threads;
  expiry = Deadline::after(kLongestFork);
  forking_thread = threads != 0 ? pthread_self() : 0;
}

FILE* hooked_fopen(const char* path, const char* mode) {
  if (forking_thread == pthread_self() && path != nullptr && path == kPath) {
    forking_thread = 0;
    if (FILE* copy = expiry.left() != 0 ? open_corrected_copy() : nullptr) return copy;
  }
  return real_fopen(path, mode);
}

}  // namespace segvcatch::thread_count
