// What the capture of a process and that of a core have in common.
#pragma once

#include "capture/capture.h"
#include "outside/api.h"

namespace segvcatch::outside {

constexpr Microseconds kProcessTimeout = 23 * kSecond;  // a crash's default

// Loads libunwind, and sets this process up so that a fault in a step of the capture costs only that step.
void prepare(const Request& request);

// `event` must stay in place.
Capture make_capture(const Event& event, Microseconds timeout);

// The threads have their copies.
void write_dump(Capture& capture, const Request& request);

// Whether a process with these flags of the kernel's has been forked, and has not called exec since.
constexpr bool is_fork(uint64_t flags) { return (flags & 0x40) != 0; }  // PF_FORKNOEXEC

}  // namespace segvcatch::outside
