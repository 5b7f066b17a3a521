// Arms and disarms the process. For one thread at a time, and not for a signal handler.
#pragma once

#include <string>
#include <vector>

namespace segvcatch::arming {

// Does what is needed once. Returns a warning, or an empty string.
std::string prepare(const std::vector<std::string>& libunwind_paths);

void enable(bool with_hooks);
void disable();
bool is_enabled();

void report_to(int fd);

}  // namespace segvcatch::arming
