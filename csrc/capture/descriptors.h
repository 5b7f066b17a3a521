// Finds descriptors for the capture, apart from those of the program, which may have none left.
#pragma once

namespace segvcatch::descriptors {

// For a thread of a dying process: gives it a table of its own that has only `keep`, if the kernel allows that.
void leave_shared_table(int keep);

// For a thread of a process that goes on: the same. Returns whether the kernel did.
bool take_own_table(int keep);

// For a collector, whose limits are its own. The reporter inherits them.
void lift_limits();

// As a last resort, closes a few of the program's. Its other threads must be stopped.
void make_room(int keep);

void close_from(int lowest, int keep);

}  // namespace segvcatch::descriptors
