// Lets a thread of a living process read that process's memory.
#pragma once

#include "dump/secrets.h"
#include "hooks/masks.h"
#include "safe/guard.h"
#include "safe/maps.h"
#include "safe/memory.h"
#include "snapshot/turn.h"

namespace segvcatch {

// Calls `read` with the turn and the safe reader. Returns false if a snapshot has them.
template <typename Read>
bool with_readers(Read read) {
  const Turn turn(Deadline::after(kSecond / 3));
  if (!turn) return false;
  const masks::FaultsOpen open;
  guard::adopt_this_thread();
  // process_vm_readv refuses a device's memory by itself. A pipe does not, so that needs the map.
  maps::clear();
  if (memory::open(true) && memory::method_name() == "pipe") maps::load();
  guard::run(read);
  memory::close();
  secrets::forget_all();
  guard::leave_this_thread();
  return true;
}

}  // namespace segvcatch
