// From Python 3.12, os.fork warns if /proc/self/stat counts more than one thread. This keeps the sensor's threads out
// of that one reading.
#pragma once

#include <cstdio>

namespace segvcatch::thread_count {

// For a thread that is about to call fork from Python.
void hide_from_next_reading(int threads);

FILE* hooked_fopen(const char* path, const char* mode);
inline FILE* (*real_fopen)(const char*, const char*);

}  // namespace segvcatch::thread_count
