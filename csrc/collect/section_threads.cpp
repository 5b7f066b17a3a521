#include "arm/config.h"
#include "collect/crash.h"
#include "collect/names.h"
#include "collect/sections.h"
#include "collect/threads.h"
#include "cpython/interpreter.h"
#include "cpython/locals.h"
#include "dump/secrets.h"
#include "safe/maps.h"
#include "safe/soft_errors.h"
#include "unwind/modules.h"

namespace segvcatch::sections {
namespace {

// The user's own call is often a few wrappers away from the fault.
constexpr size_t kFramesWithLocals = 8;

Stack other_stack;

void write_registers(Json& json, const Registers& registers) {
  json.object("registers", [&] {
    for (int i = 0; i < arch::kRegisterCount; ++i) {
      if (!registers.complete && i != arch::kPc && i != arch::kSp) continue;
      uint64_t value = registers.values[i];
      secrets::scrub(reinterpret_cast<char*>(&value), sizeof value);
      json.address(arch::kRegisterNames[i], value);
    }
  });
}

void write_native_frame(Json& json, const NativeFrame& frame, Deadline deadline) {
  const Module* module = modules::find(frame.instruction());
  json.string("language", "native");
  for (const char* key : {"function", "file", "line"}) json.null(key);
  json.address("offset", frame.pc);
  json.string_or_null("module", module != nullptr ? file_name(module->path) : View());
  module != nullptr ? json.address("module_offset", frame.pc - module->start) : json.null("module_offset");
  json.string("trust", trust_name(frame.trust));
  json.list("inlines", [] {});
  json.address("stack_pointer", frame.sp);
  if (const names::Name name = names::find(frame.instruction(), deadline); !name.symbol.empty()) {
    json.string("symbol", name.symbol);
    json.string("symbol_source", name.source);
  }
}

void write_local(Json& json, const cpython::Local& local) {
  TextBuffer<256> name;
  TextBuffer<256> type;
  cpython::add_str(local.name, name);
  cpython::add_type_name(cpython::type_of(local.value), type);
  json.string("name", name.view());
  json.string_or_null("type", type.view());
  json.flag("argument", local.is_argument);
  const bool is_freed = cpython::is_freed(local.value);
  json.flag("freed", is_freed);
  TextBuffer<1024> value;
  if (config.locals != LocalsMode::kValues || is_freed || !cpython::add_short_value(local.value, value)) return;
  write_masked(json, "value", secrets::is_secret_name(name.view()) ? secrets::kMask : value.view());
}

void write_python_frame(Json& json, const cpython::Frame& frame, bool with_locals) {
  const cpython::FrameText text(frame);
  json.string("language", "python");
  json.string_or_null("function", text.function.view());
  json.string_or_null("file", text.file.view());
  text.line != 0 ? json.number("line", text.line) : json.null("line");
  if (text.qualified_name.view() != text.function.view())
    json.string_if_any("qualified_name", text.qualified_name.view());
  json.number("first_line", text.first_line);
  if (frame.anchor != 0) json.address("anchor", frame.anchor);
  TextBuffer<512> line;
  if (!starts_with(text.file.view(), "<frozen") && cpython::add_cached_line(text.file.view(), text.line, line)) {
    write_masked(json, "source_line", trim(line.view()));
  }
  note_source(text.file.view());
  if (!with_locals) return;
  cpython::Locals locals;
  cpython::read_locals(frame, locals);
  json.list("locals", [&] {
    for (const cpython::Local& local : locals) json.object({}, [&] { write_local(json, local); });
  });
}

void write_frames(Json& json, const Stack& stack, size_t frames_with_locals, Deadline deadline) {
  const auto write_omitted = [&](size_t count) {
    if (count != 0) json.number("omitted_after", static_cast<int64_t>(count));
  };
  size_t native_count = 0;
  size_t python_count = 0;
  const auto native = [&](const NativeFrame& frame, size_t omitted) {
    json.object({}, [&] {
      write_native_frame(json, frame, deadline);
      if (native_count++ == 0) write_registers(json, stack.registers());
      write_omitted(omitted);
    });
  };
  const auto python = [&](const cpython::Frame& frame, size_t omitted) {
    json.object({}, [&] {
      write_python_frame(json, frame, python_count++ < frames_with_locals);
      write_omitted(omitted);
    });
  };
  json.list("frames", [&] { stack.for_each(native, python); });
}

// After an overflow the stack pointer is in the guard below the stack.
const Mapping* stack_mapping(uint64_t sp) {
  constexpr uint64_t kFarthestOvershoot = 64 << 20;
  const Mapping* mapping = maps::at_or_above(sp);
  if (mapping != nullptr && !mapping->readable()) mapping = maps::at_or_above(mapping->end);
  return mapping != nullptr && mapping->readable() && mapping->start <= sp + kFarthestOvershoot ? mapping : nullptr;
}

void write_stack(Json& json, const Stack& stack, bool with_memory) {
  const uint64_t sp = stack.registers().sp();
  if (sp == 0) return;
  Span kept = {sp - arch::kRedZone, config.stack_bytes};
  // Without /proc, the map holds only modules.
  if (const Mapping* mapping = stack_mapping(sp); mapping != nullptr && modules::find(mapping->start) == nullptr) {
    json.address("stack_start", mapping->start);
    json.address("stack_end", mapping->end);
    kept.address = std::max(kept.address, mapping->start);
    kept.size = std::min(kept.size, mapping->end - kept.address);
  }
  // The arguments and the environment lie just above the main thread's frames.
  if (kept.address <= config.stack_top) kept.size = std::min(kept.size, config.stack_top - kept.address);
  if (with_memory) write_memory(json, "stack_memory", kept);
}

void write_thread(Json& json, pid_t id, const Stack& stack, View stopped_by, Deadline deadline) {
  TextBuffer<64> kernel_name;
  TextBuffer<256> name;
  bool holds_gil = false;
  uint64_t pthread = 0;
  threads::add_kernel_name(id, kernel_name);
  for (const cpython::ThreadState& state : cpython::states_of(id)) {
    cpython::add_str(state.name, name);
    holds_gil |= state.holds_gil;
    pthread = state.pthread;
  }
  // What threading would call it, had it been imported.
  if (name.size() == 0) name.add(id == crash.pid && pthread != 0 ? "MainThread" : kernel_name.view());
  const bool crashed = id == crash.thread;
  json.object({}, [&] {
    json.number("thread_id", id);
    json.string_or_null("thread_name", name.view());
    write_frames(json, stack, crashed && config.locals != LocalsMode::kNone ? kFramesWithLocals : 0, deadline);
    json.string_if_any("kernel_name", kernel_name.view());
    json.flag("holds_gil", holds_gil);
    json.string("stopped_by", stopped_by);
    json.flag("unwound", stack.is_unwound());
    write_stack(json, stack, crashed || !stack.is_unwound() || stack.has_guesses());
    write_thread_context(json, pthread);
  });
}

}  // namespace

void write_threads(Json& json, const Stack& crashed, Deadline deadline) {
  json.list("threads", [&] {
    write_thread(json, crash.thread, crashed, "crash", deadline);
    for (const threads::Thread& thread : threads::others()) {
      if (thread.hold == threads::Hold::kExited) continue;
      Registers registers{};
      const View stopped_by = threads::read_registers(thread, registers);
      if (stopped_by == "proc")
        soft_errors::add("threads", "it could not be stopped, so most registers are unknown", thread.id);
      if (stopped_by == "none")
        soft_errors::add("threads", "it could not be stopped, so it has no native frames", thread.id);
      other_stack.capture(thread.id, registers, deadline);
      write_thread(json, thread.id, other_stack, stopped_by, deadline);
    }
  });
}

}  // namespace segvcatch::sections
