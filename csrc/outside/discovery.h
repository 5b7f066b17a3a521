// Finds out from the target's memory what the import asks the loader, libc and Python for.
#pragma once

#include <sys/types.h>

#include <functional>

#include "safe/elf_image.h"

namespace segvcatch::outside {

// Loads the memory map and the modules, and fills in `facts` with libc's addresses.
void discover_libc();

// Then attaches to the target's Python, if it has one of a known version.
void discover_python(const std::function<bool(pid_t)>& is_thread);

// The address and size of a symbol, as the loader would bind it. Empty if no module exports it.
Span find_symbol(View name);

}  // namespace segvcatch::outside
