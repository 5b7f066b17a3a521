// Writes to the job's stderr, which may be full, closed, or some other file by now.
#pragma once

#include "safe/clock.h"

namespace segvcatch {

class Console {
 public:
  // Chooses the descriptor. Call it before the capture opens any of its own.
  void open();
  int descriptor() const { return fd_; }  // -1 if there is none
  bool wants_color() const;               // needs the safe reader

  // Gives up on a reader that takes nothing for a second.
  void write(View text, Deadline deadline);

 private:
  int fd_;
  bool given_up_;
};

}  // namespace segvcatch
