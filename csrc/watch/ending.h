// How a process ends, as the thread that ends it tells the sensor.
#pragma once

#include "capture/event.h"

namespace segvcatch {

struct Ending {
  enum class Kind : uint8_t {
    kExitCall,  // Python's, which the program may still catch
    kExit,
    kSignal,
    kExec,
    kExecFailed,
    kLeft,  // it is no longer watched
  };

  Kind kind;
  int status;
  Termination signal;
  pid_t thread;
  const char* exit_call;
  char exit_message[1024];
};

}  // namespace segvcatch
