#include "sampling/memory_history.h"

#include <sys/auxv.h>
#include <sys/vfs.h>

#include <utility>

#include "safe/files.h"

namespace segvcatch::watch {
namespace {

constexpr uint64_t kLeastGrowth = 8 << 20;
constexpr uint64_t kFastGrowth = 64 << 20;

uint64_t bytes_in_shm() {
  struct statfs system = {};
  sys::call(SYS_statfs, "/dev/shm", &system);
  return (system.f_blocks - system.f_bfree) * system.f_bsize;
}

}  // namespace

void MemoryHistory::start(bool is_forked) {
  samples_.clear();
  growth_.clear();
  is_forked_ = is_forked;
  inherited_ = peak_ = 0;
  next_inherited_ = 0;
  measure();
  // A new fork has all its pages from its parent.
  inherited_ = is_forked ? anonymous_ : 0;
  peak_at_sample_ = peak_ = anonymous_ - inherited_ + file_backed_;
}

// A worker that touches its parent's objects copies their pages, and its resident size does not change. Only this file
// shows that. The kernel walks every page for it, so it is read the more seldom the longer that takes.
void MemoryHistory::measure_inherited_pages() {
  constexpr int kTimeShare = 4000;
  const Microseconds start = clock::now();
  if (!is_forked_ || start < next_inherited_) return;
  if (const auto kilobytes = files::read_field("/proc/self/smaps_rollup", ':', "Private_Dirty"))
    inherited_ = anonymous_ - std::min(anonymous_, *kilobytes << 10);
  next_inherited_ = start + kTimeShare * (clock::now() - start);
}

uint64_t MemoryHistory::measure() {
  TextBuffer<128> pages;
  if (!files::read_start("/proc/self/statm", pages)) return 0;
  View rest = pages.view();
  take_until(rest, ' ');  // the address space
  const uint64_t resident = parse_number(take_until(rest, ' ')) * getauxval(AT_PAGESZ);
  file_backed_ = std::min(resident, parse_number(take_until(rest, ' ')) * getauxval(AT_PAGESZ));
  anonymous_ = resident - file_backed_;
  inherited_ = std::min(inherited_, anonymous_);
  const uint64_t size = resident - inherited_;
  if (size < peak_ + kLeastGrowth) return 0;
  return size - std::exchange(peak_, size);
}

void MemoryHistory::note_growth(uint64_t bytes, const Place& place) {
  if (!place.is_known() || place.is_importing) return;
  Growth* entry = std::find_if(growth_.begin(), growth_.end(), [&](const Growth& known) {
    return known.place.line == place.line && View(known.place.file) == place.file;
  });
  if (entry == growth_.end() && growth_.add({0, 0, place}) == nullptr)
    *--entry = {0, 0, place};  // in place of the smallest
  entry->bytes += bytes;
  ++entry->times;
  std::sort(growth_.begin(), growth_.end(), [](const Growth& a, const Growth& b) { return a.bytes > b.bytes; });
}

bool MemoryHistory::needs_sample(const MemoryRoom& room) const {
  if (samples_.empty()) return true;
  // Each halving of what is left gets a sample, so the last one is close to a kill.
  const bool is_shorter = room.bytes < samples_.end()[-1].available_bytes / 2;
  return is_shorter || peak_ - peak_at_sample_ >= std::max(kFastGrowth, peak_at_sample_ / 10);
}

void MemoryHistory::add_sample(const MemoryRoom& room) {
  if (samples_.full()) {
    // Keeps the first, every other one of the older ones, and the latest quarter.
    const size_t count = samples_.size();
    samples_.clear();
    for (size_t i = 0; i < count; ++i) {
      if (const Sample sample = samples_[i]; i % 2 == 0 || i >= count / 4 * 3) samples_.add(sample);
    }
  }
  measure_inherited_pages();
  samples_.add({clock::now(), anonymous_ - inherited_, file_backed_ + inherited_, bytes_in_shm(), room.bytes});
  peak_at_sample_ = peak_;
}

}  // namespace segvcatch::watch
