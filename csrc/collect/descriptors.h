// Finds descriptors for the capture in a process that may have none left.
#pragma once

namespace segvcatch::descriptors {

// Closes all but `keep`, if the table is this task's own or can be made so. The program's stay open.
void take_own(bool is_shared, int keep);

// As a last resort, closes a few of the program's. Its other threads must be stopped.
void make_room(int keep);

void close_from(int lowest, int keep);

}  // namespace segvcatch::descriptors
