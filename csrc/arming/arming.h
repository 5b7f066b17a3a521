// Arms and disarms the process. For one thread at a time, and not for a signal handler.
#pragma once

#include <string>
#include <vector>

namespace segvcatch::arming {

// Call it once, before anything else in events/. Returns a warning, or an empty string.
std::string prepare(const std::vector<std::string>& libunwind_paths);

// Also starts or stops the sensor, as the settings say. Returns a warning, or an empty string.
std::string enable(bool with_hooks);
void disable();
bool is_enabled();

// For os.register_at_fork. Only such a child is watched: one that C code forks may not expect a second thread.
void before_python_forks();

void report_to(int fd);

}  // namespace segvcatch::arming
