// Runs the reporter, which names the frames, prints the report and uploads the dump.
// docs/architecture.md describes what passes between the two.
#pragma once

#include "capture/event.h"
#include "report/console.h"
#include "report/plain_report.h"
#include "report/reporter_process.h"

namespace segvcatch {

class Reporter {
 public:
  // The reporter's report takes the place of `plain_report`.
  Reporter(const Settings& settings, const Budget& budget, ReporterProcess& process, Console& console,
           PlainReport& plain_report)
      : settings_(settings), budget_(budget), process_(process), console_(console), plain_report_(plain_report) {}

  // Needs the safe reader.
  bool start(const char* dump_path, size_t dump_bytes);
  // Passes its output on, and returns false when it is gone. One that is late with the report but has an upload to make
  // is left to run: this then returns true, once.
  bool follow();

  // Why it did not start, is late or failed; empty if all went well. It may quote the reporter, unmasked.
  View problem() const { return problem_.view(); }

 private:
  bool has_room(size_t dump_bytes);
  bool relay();
  void end(View reason);
  void add_last_error();

  const Settings& settings_;
  const Budget budget_;
  ReporterProcess& process_;
  Console& console_;
  PlainReport& plain_report_;
  Deadline report_due_ = {};
  Deadline last_ = {};
  bool has_report_ = false;
  bool was_late_ = false;
  TextBuffer<768> problem_;
  TextBuffer<1 << 16> output_;
  TextBuffer<1 << 14> errors_;
};

}  // namespace segvcatch
