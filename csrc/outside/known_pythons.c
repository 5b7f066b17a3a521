#include "outside/known_pythons.h"

#define FOUR(effect) effect, effect, effect, effect
#define ALWAYS(effect) .effects = {FOUR(effect), FOUR(effect), FOUR(effect), FOUR(effect)}

static const struct KnownPython kKnown[] = {
#include "outside/layouts/3.10.inc"
#include "outside/layouts/3.11.inc"
#include "outside/layouts/3.12.inc"
#include "outside/layouts/3.13.inc"
#include "outside/layouts/3.13t.inc"
#include "outside/layouts/3.14.inc"
#include "outside/layouts/3.14t.inc"
#include "outside/layouts/3.15.inc"
#include "outside/layouts/3.15t.inc"
#include "outside/layouts/3.9.inc"
};

const struct KnownPython* segvcatch_known_python(int minor, bool free_threaded) {
  for (size_t i = 0; i < sizeof kKnown / sizeof *kKnown; ++i) {
    if (kKnown[i].minor == minor && kKnown[i].layout.free_threaded == free_threaded) return &kKnown[i];
  }
  return NULL;
}
