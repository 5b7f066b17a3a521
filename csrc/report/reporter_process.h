// Starts the reporter's interpreter, reads its output and ends it.
#pragma once

#include "safe/settings.h"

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
  void prepare_arguments(const Request& request);
  void prepare_variables(const Settings& settings);
  int exec();

  List<const char*, 1024> arguments_;
  List<const char*, 1 << 17> variables_;  // more than exec takes under the usual limit
  Pool<1024> made_arguments_;
  int pipes_[2][2];
  long pid_;
  alignas(16) char stack_[32 << 10];
};

}  // namespace segvcatch
