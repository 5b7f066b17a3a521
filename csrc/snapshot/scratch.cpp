#include "snapshot/scratch.h"

#include "safe/mapping.h"
#include "sampling/status.h"

namespace segvcatch {
namespace {

Scratch* mapped;
pid_t mapped_for;  // a fork does not get it

}  // namespace

Scratch* Scratch::get() {
  if (mapped == nullptr || mapped_for != sys::pid()) mapped = map_zeroed<Scratch>();
  mapped_for = sys::pid();
  return mapped;
}

void Scratch::release() {
  if (watch::status.is_watching(sys::pid())) {
    sys::call(SYS_madvise, mapped, sizeof(Scratch), MADV_DONTNEED);
  } else {
    sys::call(SYS_munmap, mapped, sizeof(Scratch));
    mapped = nullptr;
  }
}

}  // namespace segvcatch
