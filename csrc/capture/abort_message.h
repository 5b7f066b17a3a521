// What an aborting process had to say: glibc's message, or the C++ exception that nothing caught.
#pragma once

#include "capture/event.h"

namespace segvcatch {

struct AbortMessage {
  TextBuffer<2048> message;  // masked
  TextBuffer<1024> exception_symbol;
  bool is_from_exception = false;
  bool is_guess = false;

  // Finds nothing unless `signal` is SIGABRT.
  AbortMessage(const Event& crash, int signal);
};

}  // namespace segvcatch
