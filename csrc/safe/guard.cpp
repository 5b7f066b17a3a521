#include "safe/guard.h"

#include <csetjmp>

#include "safe/sys.h"

namespace segvcatch::guard {
namespace {

pid_t owner;
sigjmp_buf* innermost;

}  // namespace

void adopt_this_thread() {
  innermost = nullptr;
  owner = sys::tid();
}

bool run(void (*step)(void*), void* argument) {
  sigjmp_buf start;
  sigjmp_buf* const outer = innermost;
  if (sigsetjmp(start, 1) != 0) {
    innermost = outer;
    return false;
  }
  innermost = &start;
  step(argument);
  innermost = outer;
  return true;
}

void abandon_step() {
  if (innermost != nullptr && owner == sys::tid()) siglongjmp(*innermost, 1);
}

}  // namespace segvcatch::guard
