// Starts a recorder, for a process that has found none.
#pragma once

namespace segvcatch {

// It serves `listener`, and is no child that the program's wait() could find. Returns 0 or -errno.
long start_recorder(int listener);

}  // namespace segvcatch
