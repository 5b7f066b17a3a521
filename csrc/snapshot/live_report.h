// Runs the reporter for a dump of a process that is still running. It names the frames, uploads and prunes.
#pragma once

#include "report/reporter_process.h"
#include "snapshot/snapshot.h"

namespace segvcatch::live_report {

// For the watcher's thread. Returns when the reporter is gone.
void run(const snapshot::Result& dump, ReporterProcess& process);

// For a crash. May be used in a signal handler.
void cancel(Deadline deadline);

}  // namespace segvcatch::live_report
