#include "hunt/depot.h"

#include "hunt/pages.h"

namespace segvcatch::hunt::depot {
namespace {

constexpr uint64_t kWord = sizeof(uint64_t);
constexpr uint64_t kWordsForEachBucket = 16;  // about five frames, once the depot is full

std::atomic<EntryId>* buckets;
uint64_t bucket_mask;
uint64_t capacity;  // in words
std::atomic<uint64_t> used{1};

}  // namespace

bool start(uint64_t bytes) {
  capacity = std::min<uint64_t>(bytes / kWord, UINT32_MAX);
  bucket_mask = UINT64_MAX >> __builtin_clzll(capacity / kWordsForEachBucket - 1);
  buckets = reinterpret_cast<std::atomic<EntryId>*>(pages::map_table((bucket_mask + 1) * sizeof *buckets));
  ledger.depot = pages::map_table(capacity * kWord);
  return buckets != nullptr && ledger.depot != 0;
}

bool is_mostly_full() { return used.load(std::memory_order_relaxed) > capacity / 2; }

EntryId find(uint64_t key) {
  EntryId id = buckets[key & bucket_mask].load(std::memory_order_acquire);
  while (id != 0 && at<Entry>(id).key != key) id = at<Entry>(id).next;
  return id;
}

EntryId add(const Entry& entry, size_t size, View tail) {
  const uint64_t words = round_up(size + tail.size() + (tail.empty() ? 0 : 1), kWord) / kWord;
  const uint64_t id = used.fetch_add(words, std::memory_order_relaxed);
  if (id + words > capacity) return 0;
  auto* const bytes = reinterpret_cast<char*>(ledger.depot + id * kWord);
  std::memcpy(bytes, &entry, size);
  std::copy(tail.begin(), tail.end(), bytes + size);
  auto* const added = reinterpret_cast<Entry*>(bytes);
  added->next = 0;
  while (!buckets[entry.key & bucket_mask].compare_exchange_weak(added->next, id, std::memory_order_acq_rel)) {
  }
  return id;
}

EntryId keep_text(View text) {
  if (text.empty()) return 0;
  TextEntry entry{};
  entry.size = text.size();
  entry.key = text.size();
  for (const char character : text) entry.key = mix(entry.key, static_cast<uint8_t>(character));
  const EntryId known = find(entry.key);
  return known != 0 ? known : add(entry, sizeof entry, text);
}

}  // namespace segvcatch::hunt::depot
