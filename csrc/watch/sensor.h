// The sensor: one native thread that never takes the GIL and touches no folder. It samples the process, and tells the
// recorder.
#pragma once

#include "watch/ending.h"

namespace segvcatch::sensor {

// These are not for a signal handler.

// Does nothing if the sensor runs, but for moving to another recorder if the dump folder has changed. Returns false
// if no thread can be made.
bool start();
// Before a fork, which may come before the sensor has seen a new process group.
void note_rank();
// Many children exec or exit at once, so this one begins a moment later.
void start_in_forked_child();
void stop();

// Ends the sensor's threads, for a change that the kernel makes to one thread alone. If that gave true, `come_back`
// must follow, whose threads inherit the change.
bool step_aside();
void come_back();

// The rest may be used in a signal handler, and do nothing unless this process is watched.

// For every child that libc has forked.
void after_fork();
uint32_t count_threads();

// Waits for a moment if the recorder is only just starting. Returns whether there is one.
bool find_recorder();
void send_state_soon();
// Returns when the recorder has been told, or after a bounded time.
void announce(const Ending& ending);
// For a process that is about to die of a signal. The last thread to go frees the memory, which takes long. Were that
// the sensor, the program's sockets would close long before its parent gets SIGCHLD.
void end_before_death();

}  // namespace segvcatch::sensor
