// Another process's memory. What is read while its threads are stopped is kept, and stands for that page afterwards.
#pragma once

#include <sys/types.h>

#include "safe/elf_image.h"

namespace segvcatch::outside::process_memory {

// Returns 0 or an errno value. Reads fail once the process has ended or become another program.
int open(pid_t thread);
bool is_alive();

bool read(uint64_t address, void* buffer, size_t size);

// Forgets what was kept, and keeps all that is read from now on.
void start_keeping();
void stop_keeping();
// In one system call. It keeps as much of the start as can be read.
void keep(Span span);

}  // namespace segvcatch::outside::process_memory
