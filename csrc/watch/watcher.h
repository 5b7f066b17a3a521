// The watcher: one native thread that never takes the GIL. It notices stalls, answers requests for snapshots, and keeps
// the record. It alone touches the dump folder for those, so a slow disk holds up no thread of the job.
#pragma once

#include "snapshot/snapshot.h"

namespace segvcatch::watcher {

// These two are for one thread at a time, and not for a signal handler. A forked child must call `start` again.
// It does nothing if the watcher runs, and returns false if no thread can be made.
bool start();
void stop();

// From Python 3.12, os.fork warns in a process with a second thread. If the watcher and its proxy are the only ones,
// this ends them, and `start` brings them back.
void step_aside();
bool has_stepped_aside();

// The rest may be used in a signal handler, and do nothing unless this process has a watcher.

bool has_thread();

// For a process that is ending in an orderly way: waits, for a bounded time, until the record is removed and any
// reporter has finished.
void finish(bool succeeded);
// For one that lives on after all, since its exec failed.
void carry_on();

// Has the reporter run for this dump, without waiting for it.
void report_soon(const snapshot::Result& dump);

}  // namespace segvcatch::watcher
