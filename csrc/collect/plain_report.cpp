#include "collect/plain_report.h"

#include "collect/console.h"
#include "collect/last_words.h"
#include "dump/json.h"
#include "safe/signals.h"
#include "safe/soft_errors.h"
#include "unwind/modules.h"

namespace segvcatch::plain_report {
namespace {

// With the lines around them, these stay within the 50 that a report may take in a log.
constexpr size_t kPythonLines = 18;
constexpr size_t kNativeLines = 20;
constexpr size_t kLongestName = 400;

// Names come from the program, and must not reach a terminal as control characters.
Text& add_printable(Text& out, View text) {
  while (!text.empty()) {
    const size_t length = utf8_length(text);
    const auto byte = static_cast<uint8_t>(text[0]);
    const bool is_control =
        byte < ' ' || byte == 0x7f || (length == 2 && byte == 0xc2 && static_cast<uint8_t>(text[1]) < 0xa0);
    length == 0 || is_control ? out.add("\\x").digits(byte, 16, 2) : out.add(first(text, length));
    text = skip(text, length == 0 || is_control ? 1 : length);
  }
  return out;
}

Text& add_name(Text& out, View name) { return add_printable(out, first(name, kLongestName)); }

void add_heading(Text& out, const Fault& fault) {
  constexpr const char* kVerbs[] = {" at ", " reading ", " writing ", " executing "};
  out.add("segvcatch: ").add(signals::name(fault.signal));
  if (!fault.was_sent()) out.add(kVerbs[static_cast<size_t>(fault.access)]).hex(fault.address);
  if (fault.was_sent() && fault.sender != crash.pid) out.add(" sent by pid ").number(fault.sender);
  out.add(" (pid ").number(crash.pid).add(")\n");
  const LastWords words(fault.signal);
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
void add_stack(Text& out, const Stack& stack) {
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
  out.add("\nThread ").number(crash.thread).add(" (most recent call last):\n");
  if (more_python != 0) out.add("  ... ").digits(more_python, 10).add(" more Python frames\n");
  for (size_t i = python.size(); i > 0; --i) add_python(out, *python[i - 1]);
  if (more_native != 0) out.add("  ... ").digits(more_native, 10).add(" more native frames\n");
  for (size_t i = native.size(); i > 0; --i) add_native(out, *native[i - 1]);
}

// Quoted where a shell needs it, since the line is there to be pasted.
void add_shell_word(Text& out, View word) {
  const bool is_plain = word.find_first_of(" !\"#$&'()*;<>?[\\]^`{|}~") == View::npos;
  out.add(is_plain ? "" : "'");
  for (bool is_first = true; !word.empty(); is_first = false)
    add_printable(out.add(is_first ? "" : "'\\''"), take_until(word, '\''));
  out.add(is_plain ? "" : "'");
}

void add_ending(Text& out, const capture::Result& result) {
  out.add('\n');
  for (const soft_errors::Entry& entry : soft_errors::entries) {
    if (entry.stage == "reporter" || (entry.stage == "folder" && !result.saved())) {
      add_name(out.add("segvcatch: "), entry.message).add('\n');
    }
  }
  if (!result.saved()) return static_cast<void>(out.add("No dump could be written.\n"));
  add_shell_word(out.add("Full report: segvcatch symbolize "), result.path);
  out.add('\n');
}

}  // namespace

void print(const capture::Result& result, Deadline deadline) {
  TextBuffer<1 << 17> out;
  add_heading(out, result.fault);
  add_stack(out, result.crashed);
  add_ending(out, result);
  console::write_report(out.view(), deadline);
}

}  // namespace segvcatch::plain_report
