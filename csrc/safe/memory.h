// Reads the memory of the target (safe/target.h), and this process's through the kernel, so that a bad address is a
// failed read and not a second fault. It refuses what the memory map shows to be a device's. One thread may use it at
// a time.
#pragma once

#include "safe/text.h"

namespace segvcatch::memory {

// Chooses how to read, and forgets what was read before. Returns false if there is no way.
bool open(bool allow_vm_read);
// Frees the descriptors that `open` may have taken.
void close();
// Pages are read once and kept. This makes later reads see what has changed since.
void forget_cache();
View method_name();  // "process_vm_readv", "pipe" or empty

// Returns how many bytes could be read before the first that could not.
size_t read_some(uint64_t address, void* buffer, size_t size);
// For a long range that is read once: it takes one system call where it can, and leaves the cache alone.
bool read_bulk(uint64_t address, void* buffer, size_t size);

template <typename T>
bool read(uint64_t address, T& value) {
  return read_some(address, &value, sizeof value) == sizeof value;
}

// Zero if it cannot be read.
template <typename T = uint64_t>
T get(uint64_t address) {
  T value{};
  return read(address, value) ? value : T{};
}

// Adds as much of the NUL-terminated string at `address` as fits. Returns false if a read failed first.
bool read_string(uint64_t address, Text& text);

template <typename T>
uint64_t address_of(T* pointer) {
  return reinterpret_cast<uint64_t>(pointer);
}

}  // namespace segvcatch::memory
