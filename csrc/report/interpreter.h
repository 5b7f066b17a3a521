// The command line and environment of a fresh Python that runs a part of segvcatch: the reporter, or the recorder.
#pragma once

#include <initializer_list>

#include "safe/settings.h"

namespace segvcatch {

class Interpreter {
 public:
  // `arguments` are separated by NULs, and must stay in place. Needs the safe reader.
  void prepare(const Settings& settings, View arguments, std::initializer_list<View> more);
  // For a new process. `streams` become its first three descriptors, and it keeps no others. Returns the status to
  // exit with if no Python could be run, having said why on its stderr.
  int exec(const int (&streams)[3]);

 private:
  List<const char*, 1024> arguments_;
  List<const char*, 1 << 17> variables_;  // more than exec takes under the usual limit
  Pool<2 * kMaxPath> more_arguments_;
};

}  // namespace segvcatch
