// Starts the reporter, reads its output and ends it. It is a worker of the recorder where there is one, and otherwise a
// fresh interpreter.
#pragma once

#include "dump/recorder_socket.h"
#include "report/interpreter.h"

namespace segvcatch {

class ReporterProcess {
 public:
  struct Request {
    const char* dump_path;
    bool color;
    Microseconds to_report;
    Microseconds in_all;
  };

  // Needs the safe reader. Returns 0 or -errno.
  long start(const Settings& settings, const Request& request);
  // Adds what it has written to stdout and stderr, waiting a little for it. Of stderr, only the latest part is kept.
  // Returns false once it has closed both.
  bool receive(Text& output, Text& errors);
  // Kills it unless it exits within `grace`. Returns its wait status.
  int end(Microseconds grace, Deadline deadline);

 private:
  long open_pipes();
  void close_pipes(size_t which_end);
  bool ask_recorder(const Settings& settings, View words, const Request& request);
  int exec();

  Interpreter interpreter_;
  recorder::Socket recorder_;
  int pipes_[2][2];
  long pid_;  // 0 for a worker of the recorder
  alignas(16) char stack_[32 << 10];
};

}  // namespace segvcatch
