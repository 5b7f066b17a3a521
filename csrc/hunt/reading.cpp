#include "hunt/reading.h"

#include "hunt/pages.h"
#include "hunt/state.h"

namespace segvcatch {
namespace {

constexpr uint64_t kSmallestPage = 4096;
constexpr uint64_t kRemembered = 8192;

// Each holds the address of a page's last byte, so that 0 stands for no page.
std::atomic<uint64_t> readable[kRemembered];

std::atomic<uint64_t>& place_of(uint64_t address) { return readable[address / kSmallestPage % kRemembered]; }
uint64_t last_of_page(uint64_t address) { return address | (kSmallestPage - 1); }

__attribute__((noinline, cold)) bool ask_kernel(uint64_t address, size_t size) {
  for (uint64_t page = last_of_page(address); page - last_of_page(address + size - 1) != kSmallestPage;
       page += kSmallestPage) {
    if (!hunt::pages::is_readable(page)) return false;
    place_of(page).store(page, std::memory_order_relaxed);
  }
  return true;
}

}  // namespace

size_t memory::read_some(uint64_t address, void* buffer, size_t size) {
  const bool is_known = place_of(address).load(std::memory_order_relaxed) == last_of_page(address + size - 1);
  if (!is_known && !ask_kernel(address, size)) return 0;
  std::memcpy(buffer, reinterpret_cast<const void*>(address), size);
  return size;
}

void hunt::note_readable(uint64_t address) {
  place_of(address).store(last_of_page(address), std::memory_order_relaxed);
}

void hunt::forget_readable(uint64_t start, uint64_t bytes) {
  for (uint64_t at = 0; at < std::min(bytes, kRemembered * kSmallestPage); at += kSmallestPage) {
    std::atomic<uint64_t>& place = place_of(start + at);
    if (place.load(std::memory_order_relaxed) - start < bytes) place.store(0, std::memory_order_relaxed);
  }
}

}  // namespace segvcatch
