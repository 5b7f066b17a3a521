// Arms and disarms the process. For one thread at a time, and not for a signal handler.
#pragma once

#include <string>
#include <vector>

namespace segvcatch::arming {

// Call it once, before anything else in events/. Returns a warning, or an empty string.
std::string prepare(const std::vector<std::string>& libunwind_paths);

// Also starts or stops the watcher, as the settings say. Returns a warning, or an empty string.
std::string enable(bool with_hooks);
void disable();
bool is_enabled();
bool is_watched();  // also in a forked child that has no watcher yet

void report_to(int fd);

}  // namespace segvcatch::arming
