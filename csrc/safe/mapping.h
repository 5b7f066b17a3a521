// Memory for work in a living process, without malloc. A crash uses only what was reserved at the import.
#pragma once

#include <sys/mman.h>

#include <initializer_list>

#include "safe/sys.h"

namespace segvcatch {

// For a type whose zero bytes are a valid value. It costs a page only where it is used, and a fork does not copy it.
// Returns null if there is no address space.
template <typename T>
T* map_zeroed() {
  const long address =
      sys::call(SYS_mmap, 0, sizeof(T), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address < 0) return nullptr;
  for (const int advice : {MADV_DONTFORK, MADV_NOHUGEPAGE}) sys::call(SYS_madvise, address, sizeof(T), advice);
  return reinterpret_cast<T*>(address);
}

}  // namespace segvcatch
