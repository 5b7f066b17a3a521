// Attaches to the interpreter of this process.
#include <dlfcn.h>
#include <elf.h>
#include <pthread.h>

#include "cpython/bytecode.h"
#include "cpython/interpreter.h"
#include "safe/sys.h"

namespace segvcatch::cpython {

bool attach() {
  layout = *segvcatch_python_layout();
  segvcatch_describe_opcodes(opcodes);
  const auto holds_id = [own = sys::tid()](uint64_t at) {
    return *reinterpret_cast<const pid_t*>(pthread_self() + at) == own;
  };
  attachment.is_made = segvcatch_probe_python(&runtime) && find_thread_id_offset(holds_id);
  Dl_info place{};
  void* symbol = nullptr;
  if (layout.anchor == kByCounting &&
      dladdr1(reinterpret_cast<void*>(runtime.evaluator), &place, &symbol, RTLD_DL_SYMENT) != 0 && symbol != nullptr) {
    attachment.evaluator_size = static_cast<const Elf64_Sym*>(symbol)->st_size;
  }
  return attachment.is_made;
}

}  // namespace segvcatch::cpython
