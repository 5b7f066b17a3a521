// What an aborting process had to say: glibc's message, or the C++ exception that nothing caught.
#pragma once

#include "safe/text.h"

namespace segvcatch {

struct LastWords {
  TextBuffer<2048> message;  // masked
  TextBuffer<1024> exception_symbol;
  bool is_from_exception = false;
  bool is_guess = false;

  // Finds nothing unless `signal` is SIGABRT.
  explicit LastWords(int signal);
};

}  // namespace segvcatch
