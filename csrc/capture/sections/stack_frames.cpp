#include "capture/sections/sections.h"
#include "dump/secrets.h"
#include "unwind/modules.h"

namespace segvcatch::sections {
namespace {

void note_source(Sources& sources, View path) {
  if (!starts_with(path, "<") && std::find(sources.paths.begin(), sources.paths.end(), path) == sources.paths.end()) {
    sources.paths.add(sources.text.keep(path));
  }
}

}  // namespace

void write_native_frame(Json& json, const Capture& capture, const NativeFrame& frame, Deadline deadline) {
  const Module* module = modules::find(frame.instruction());
  json.string("language", "native");
  for (const char* key : {"function", "file", "line"}) json.null(key);
  json.address("offset", frame.pc);
  json.string_or_null("module", module != nullptr ? file_name(module->path) : View());
  module != nullptr ? json.address("module_offset", frame.pc - module->start) : json.null("module_offset");
  json.string("trust", trust_name(frame.trust));
  json.list("inlines", [] {});
  if (frame.sp != 0) json.address("stack_pointer", frame.sp);
  const Names::Name name = capture.workspace.names.find(capture.event.pid, frame.instruction(), deadline);
  if (!name.symbol.empty()) {
    json.string("symbol", name.symbol);
    json.string("symbol_source", name.source);
  }
}

void write_python_place(Json& json, const cpython::FrameText& text) {
  json.string("language", "python");
  json.string_or_null("function", text.function.view());
  json.string_or_null("file", text.file.view());
  text.line != 0 ? json.number("line", text.line) : json.null("line");
  if (text.qualified_name.view() != text.function.view())
    json.string_if_any("qualified_name", text.qualified_name.view());
  json.number("first_line", text.first_line);
}

void write_python_frame(Json& json, const Capture& capture, const cpython::FrameText& text) {
  write_python_place(json, text);
  TextBuffer<512> line;
  if (!starts_with(text.file.view(), "<frozen") && cpython::add_cached_line(text.file.view(), text.line, line)) {
    TextBuffer<2 * sizeof line> masked;
    secrets::mask_source(trim(line.view()), masked);
    json.string("source_line", masked.view());
  }
  note_source(capture.workspace.sources, text.file.view());
}

}  // namespace segvcatch::sections
