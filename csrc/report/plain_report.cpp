#include "report/plain_report.h"

#include <utility>

#include "capture/abort_message.h"
#include "report/terminal_text.h"
#include "safe/signals.h"
#include "safe/soft_errors.h"
#include "unwind/modules.h"

namespace segvcatch {
namespace {

// With the lines around them, these stay within the 50 that a report may take in a log.
constexpr size_t kPythonLines = 18;
constexpr size_t kNativeLines = 20;
constexpr size_t kLongestName = 400;

Text& add_name(Text& out, View name) { return add_printable(out, first(name, kLongestName)); }

void add_heading(Text& out, const Event& crash, const Fault& fault) {
  constexpr const char* kVerbs[] = {" at ", " reading ", " writing ", " executing "};
  out.add("segvcatch: ").add(signals::name(fault.signal));
  if (!fault.was_sent()) out.add(kVerbs[static_cast<size_t>(fault.access)]).hex(fault.address);
  if (fault.was_sent() && fault.sender != crash.pid) out.add(" sent by pid ").number(fault.sender);
  out.add(" (pid ").number(crash.pid).add(")\n");
  const AbortMessage words(crash, fault.signal);
  if (words.message.size() > 0 && !words.is_guess) add_name(out, words.message.view()).add('\n');
}

void add_native(Text& out, const NativeFrame& frame) {
  const Module* module = modules::find(frame.instruction());
  out.add("  ");
  if (module != nullptr) add_name(out, file_name(module->path)).add('+');
  out.hex(frame.pc - (module != nullptr ? module->start : 0)).add(is_guess(frame.trust) ? " (a guess)\n" : "\n");
}

void add_python(Text& out, const cpython::Frame& frame) {
  const cpython::FrameText text(frame);
  add_name(out.add("  File \""), text.file.view()).add("\", line ");
  text.line != 0 ? out.number(text.line) : out.add('?');
  add_name(out.add(", in "), text.function.view()).add('\n');
}

// The innermost Python frames, and the native frames between the innermost of them and the fault.
void add_stack(Text& out, pid_t thread, const Stack& stack) {
  List<const NativeFrame*, kNativeLines> native;
  List<const cpython::Frame*, kPythonLines> python;
  native.clear();
  python.clear();
  size_t more_native = 0;
  size_t more_python = 0;
  stack.for_each(
      [&](const NativeFrame& frame, size_t omitted) {
        if (python.empty()) more_native += omitted + (native.add(&frame) == nullptr ? 1 : 0);
      },
      [&](const cpython::Frame& frame, size_t omitted) {
        more_python += omitted + (python.add(&frame) == nullptr ? 1 : 0);
      });
  out.add("\nThread ").number(thread).add(" (most recent call last):\n");
  if (more_python != 0) out.add("  ... ").digits(more_python, 10).add(" more Python frames\n");
  for (size_t i = python.size(); i > 0; --i) add_python(out, *python[i - 1]);
  if (more_native != 0) out.add("  ... ").digits(more_native, 10).add(" more native frames\n");
  for (size_t i = native.size(); i > 0; --i) add_native(out, *native[i - 1]);
}

void add_ending(Text& out, const Workspace& workspace) {
  out.add('\n');
  for (const soft_errors::Entry& entry : soft_errors::entries) {
    if (entry.stage == "reporter" || entry.stage == "folder") {
      add_name(out.add("segvcatch: "), entry.message).add('\n');
    }
    if (entry.stage == "inputs") add_name(out.add("segvcatch: the call was "), entry.message).add('\n');
  }
  if (!workspace.is_saved()) return static_cast<void>(out.add("No dump could be written.\n"));
  add_shell_word(out.add("Full report: segvcatch symbolize "), workspace.path);
  out.add('\n');
}

}  // namespace

void PlainReport::clear() {
  stack_printed_ = ending_printed_ = false;
  size_ = 0;
}

void PlainReport::prepare(const Event& crash, const Workspace& workspace) {
  size_ = 0;
  Text out(stack_, sizeof stack_);
  add_heading(out, crash, workspace.fault);
  if (workspace.hunted.has_block()) workspace.hunted.add_summary(out).add('\n');
  size_ = out.size();  // this much is kept if the stack's text faults
  add_stack(out, crash.thread, workspace.event_stack);
  size_ = out.size();
}

void PlainReport::print_stack(const Event& crash, Console& console, Deadline deadline) {
  if (std::exchange(stack_printed_, true)) return;
  if (size_ != 0) return console.write(View(stack_, size_), deadline);
  TextBuffer<128> line("segvcatch: ");
  line.add(signals::name(crash.delivery.signal)).add(" (pid ").number(crash.pid).add("); the capture failed\n");
  console.write(line.view(), deadline);
}

void PlainReport::print(const Event& crash, const Workspace& workspace, Console& console, Deadline deadline) {
  print_stack(crash, console, deadline);
  if (std::exchange(ending_printed_, true)) return;
  TextBuffer<8 * kMaxPath> ending;
  add_ending(ending, workspace);
  console.write(ending.view(), deadline);
}

}  // namespace segvcatch
