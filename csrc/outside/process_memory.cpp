#include "outside/process_memory.h"

#include <array>
#include <optional>
#include <unordered_map>
#include <vector>

#include "safe/files.h"

namespace segvcatch::outside::process_memory {
namespace {

constexpr uint64_t kPageBytes = 4096;
constexpr size_t kMostKept = (256 << 20) / kPageBytes;

std::optional<sys::File> file;
std::unordered_map<uint64_t, std::array<char, kPageBytes>> kept;
bool is_keeping;

long read_now(uint64_t address, void* buffer, size_t size) {
  return file ? sys::call(SYS_pread64, file->fd(), buffer, size, address) : -EBADF;
}

void keep_page(uint64_t address, const char* bytes) {
  if (kept.size() < kMostKept && kept.count(address) == 0) std::copy_n(bytes, kPageBytes, kept[address].begin());
}

bool read_within_page(uint64_t address, char* buffer, size_t size) {
  const uint64_t offset = address % kPageBytes;
  if (const auto page = kept.find(address - offset); page != kept.end()) {
    std::copy_n(page->second.begin() + offset, size, buffer);
    return true;
  }
  if (read_now(address, buffer, size) != static_cast<long>(size)) return false;
  if (is_keeping && size == kPageBytes) keep_page(address, buffer);
  return true;
}

}  // namespace

int open(pid_t thread) {
  const sys::File& opened = file.emplace(files::ProcPath(thread, "mem").c_str(), O_RDONLY);
  return opened ? 0 : opened.error();
}

// An address that is not mapped gives an error, and an address space that is gone gives nothing.
bool is_alive() {
  char byte = 0;
  return read_now(0, &byte, 1) != 0;
}

bool read(uint64_t address, void* buffer, size_t size) {
  for (size_t done = 0; done < size;) {
    const size_t count = std::min(size - done, kPageBytes - (address + done) % kPageBytes);
    if (!read_within_page(address + done, static_cast<char*>(buffer) + done, count)) return false;
    done += count;
  }
  return true;
}

void start_keeping() {
  kept.clear();
  is_keeping = true;
}

void stop_keeping() { is_keeping = false; }

void keep(Span span) {
  static std::vector<char> bytes;
  const uint64_t start = span.address / kPageBytes * kPageBytes;
  bytes.resize(span.address + span.size - start);
  const auto count = static_cast<uint64_t>(std::max(read_now(start, bytes.data(), bytes.size()), 0L));
  for (uint64_t at = 0; at + kPageBytes <= count; at += kPageBytes) keep_page(start + at, bytes.data() + at);
}

}  // namespace segvcatch::outside::process_memory
