#include "safe/memory.h"

#include <sys/uio.h>

#include "safe/maps.h"
#include "safe/sys.h"
#include "safe/target.h"

namespace segvcatch::memory {
namespace {

// No page is smaller, so a block is readable as a whole or not at all. It also fits any pipe.
constexpr size_t kBlockSize = 4096;
// libunwind asks for one word at a time. This many blocks hold the tables that a deep stack comes back to.
constexpr size_t kCachedBlocks = 251;

enum class Method : uint8_t { kNone, kVmRead, kPipe, kTargets };

struct Tag {
  uint64_t address;
  bool readable;
};

Method method;
pid_t reader_id;
int pipe_ends[2];
Tag tags[kCachedBlocks];
char blocks[kCachedBlocks][kBlockSize];

bool copy_in(uint64_t address, void* buffer, size_t size) {
  const auto wanted = static_cast<long>(size);
  if (method == Method::kTargets) return target.read(address, buffer, size);
  if (method == Method::kVmRead) {
    const iovec to = {buffer, size};
    const iovec from = {reinterpret_cast<void*>(address), size};
    return sys::call(SYS_process_vm_readv, reader_id, &to, 1, &from, 1, 0) == wanted;
  }
  if (method == Method::kNone) return false;
  const long written = sys::call(SYS_write, pipe_ends[1], address, size);
  return written > 0 && sys::call(SYS_read, pipe_ends[0], buffer, written) == wanted;
}

bool works() {
  int copy = 0;
  return copy_in(address_of(&reader_id), &copy, sizeof copy) && copy == reader_id;
}

const char* block_at(uint64_t address) {
  const size_t slot = address / kBlockSize % kCachedBlocks;
  if (tags[slot].address != address) {
    const Mapping* mapping = maps::find(address);
    const bool allowed = mapping == nullptr || (mapping->readable() && !mapping->is_device());
    tags[slot] = {address, allowed && copy_in(address, blocks[slot], kBlockSize)};
  }
  return tags[slot].readable ? blocks[slot] : nullptr;
}

}  // namespace

void forget_cache() { std::fill(std::begin(tags), std::end(tags), Tag{}); }

bool open(bool allow_vm_read) {
  forget_cache();
  reader_id = sys::tid();  // the collector shares the program's memory, and needs no permission to read its own
  method = target.is_own() ? Method::kVmRead : Method::kTargets;
  if (!target.is_own() || (allow_vm_read && works())) return true;
  method = sys::call(SYS_pipe2, pipe_ends, O_CLOEXEC | O_NONBLOCK) == 0 ? Method::kPipe : Method::kNone;
  if (!works()) close();
  return method != Method::kNone;
}

void close() {
  if (method == Method::kPipe) {
    for (const int fd : pipe_ends) sys::call(SYS_close, fd);
  }
  method = Method::kNone;
}

View method_name() {
  constexpr const char* kNames[] = {"", "process_vm_readv", "pipe", ""};
  return kNames[static_cast<size_t>(method)];
}

size_t read_some(uint64_t address, void* buffer, size_t size) {
  size_t done = 0;
  while (done < size) {
    const size_t offset = (address + done) % kBlockSize;
    const char* block = block_at(address + done - offset);
    if (block == nullptr) break;
    const size_t count = std::min(size - done, kBlockSize - offset);
    std::memcpy(static_cast<char*>(buffer) + done, block + offset, count);
    done += count;
  }
  return done;
}

bool read_bulk(uint64_t address, void* buffer, size_t size) {
  const Mapping* mapping = maps::find(address);
  const bool is_plain =
      mapping != nullptr && mapping->readable() && !mapping->is_device() && size <= mapping->end - address;
  if (method != Method::kPipe && size > kBlockSize && is_plain) return copy_in(address, buffer, size);
  return read_some(address, buffer, size) == size;
}

bool read_string(uint64_t address, Text& text) {
  while (!text.full()) {
    const size_t offset = address % kBlockSize;
    const char* block = block_at(address - offset);
    if (block == nullptr) return false;
    const View rest(block + offset, kBlockSize - offset);
    const size_t end = rest.find('\0');
    text.add(first(rest, end));
    if (end != View::npos) break;
    address += rest.size();
  }
  return true;
}

}  // namespace segvcatch::memory
