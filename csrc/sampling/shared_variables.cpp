#include "sampling/shared_variables.h"

#include "cpython/name_uses.h"
#include "sampling/known_code.h"

namespace segvcatch::watch {

using cpython::layout;

bool SharedVariables::has(cpython::Object object_or_name) const {
  const cpython::Object* end = objects_ + std::min(count_, kCapacity);
  return std::find(objects_, end, object_or_name) != end;
}

void SharedVariables::add(cpython::Object object) {
  if (object != 0 && !has(object)) objects_[count_++ % kCapacity] = object;
}

void SharedVariables::add(const cpython::Frame& frame) {
  cpython::NameUses uses;
  cpython::read_name_uses(frame, cpython::CodePart::kWhole, uses);
  for (const cpython::NameUse& use : uses) {
    if (use.is_stored && !use.is_private) add(use.name);
    if (!cpython::has_type_flag(use.value, layout.type.is_int | layout.type.is_str)) add(use.value);
  }
}

void SharedVariables::add(const RunningStack& frames) {
  constexpr int kMaxFrames = 3;  // the outermost, where the thread's loop is
  int left = kMaxFrames;
  for (size_t i = frames.size(); i > 0 && left > 0; --i) {
    if (is_machinery(kind_of(frames[i - 1]))) continue;
    --left;
    add(frames[i - 1]);
  }
}

}  // namespace segvcatch::watch
