#include "capture/sections/dependencies.h"
#include "capture/sections/sections.h"
#include "capture/sections/variables.h"
#include "cpython/interpreter.h"
#include "cpython/locks.h"
#include "cpython/name_uses.h"
#include "safe/maps.h"
#include "safe/soft_errors.h"
#include "safe/target.h"
#include "shared/limits.h"
#include "unwind/modules.h"

namespace segvcatch::sections {
namespace {

// However large the dump is, a thread gets this many frames of each language: they say what it was doing.
constexpr size_t kLeastFrames = 3;
// No further thread is listed past this size, which leaves room for the sections that follow.
constexpr size_t kLastThreadAt = shared::limits::kMaxBytes / 4 * 3;

struct ThreadToWrite {
  pid_t id;
  const Stack& stack;
  View stopped_by;
  size_t end;  // the size that the dump may have after this thread, apart from its variables
  VariableBudget& variable_budget;
};

Microseconds time_for_dependencies;

// A core does not identify the source files, so a line must be recognized before it is quoted.
void write_names_on_line(Json& json, const cpython::Frame& frame) {
  constexpr size_t kMostNames = 4;
  cpython::NameUses uses;
  cpython::read_name_uses(frame, cpython::CodePart::kLine, uses);
  json.list("names", [&] {
    for (size_t i = uses.size() - std::min(uses.size(), kMostNames); i < uses.size(); ++i) {
      if (TextBuffer<128> name; cpython::add_str(uses[i].name, name)) write_masked(json, {}, name.view());
    }
  });
}

// Returns whether there was room for all of them.
bool write_frames(Json& json, const Capture& capture, const ThreadToWrite& thread, VariableWriter& variables,
                  Deadline deadline) {
  const bool has_arguments = thread.id == capture.event.thread && variables.has_values();
  bool is_whole = true;
  const auto write = [&](size_t& count, size_t omitted, auto fields) {
    if (count >= kLeastFrames && json.bytes() > thread.end + variables.bytes_written()) {
      is_whole = false;
      return;
    }
    json.object({}, [&] {
      fields();
      if (omitted != 0) json.number("omitted_after", static_cast<int64_t>(omitted));
    });
    ++count;
  };
  size_t native_count = 0;
  size_t python_count = 0;
  const auto native = [&](const NativeFrame& frame, size_t omitted) {
    write(native_count, omitted, [&] {
      write_native_frame(json, capture, frame, deadline);
      write_registers(json, thread.stack, native_count, has_arguments);
    });
  };
  const auto python = [&](const cpython::Frame& frame, size_t omitted) {
    write(python_count, omitted, [&] {
      write_python_frame(json, capture, cpython::FrameText(frame));
      if (frame.anchor != 0) json.address("anchor", frame.anchor);
      if (target.is_core()) write_names_on_line(json, frame);
      variables.write_frame_variables(json, frame, python_count);
    });
  };
  json.list("frames", [&] { thread.stack.for_each(native, python); });
  if (!is_whole) soft_errors::add("size", "the dump would be too large to read, so some threads lack outer frames");
  return is_whole;
}

// After an overflow the stack pointer is in the guard below the stack.
const Mapping* stack_mapping(uint64_t sp) {
  constexpr uint64_t kFarthestOvershoot = 64 << 20;
  const Mapping* mapping = maps::at_or_above(sp);
  if (mapping != nullptr && !mapping->readable()) mapping = maps::at_or_above(mapping->end);
  return mapping != nullptr && mapping->readable() && mapping->start <= sp + kFarthestOvershoot ? mapping : nullptr;
}

void write_stack(Json& json, const Stack& stack, size_t kept_bytes) {
  const uint64_t sp = stack.registers().sp();
  if (sp == 0) return;
  Span kept = {sp - arch::kRedZone, kept_bytes};
  // Without /proc, the map holds only modules.
  if (const Mapping* mapping = stack_mapping(sp); mapping != nullptr && modules::find(mapping->start) == nullptr) {
    json.address("stack_start", mapping->start);
    json.address("stack_end", mapping->end);
    kept.address = std::max(kept.address, mapping->start);
    kept.size = std::min(kept.size, mapping->end - kept.address);
  }
  // The arguments and the environment lie just above the main thread's frames.
  if (kept.address <= facts.stack_top) kept.size = std::min(kept.size, facts.stack_top - kept.address);
  write_memory(json, "stack_memory", kept);
}

// The raw stack shows the data of a crash, and lets `symbolize --unwind` try again where unwinding fell short.
size_t raw_stack_bytes(const Json& json, const Capture& capture, const ThreadToWrite& thread) {
  const bool crashed = capture.event.is_crash() && thread.id == capture.event.thread;
  if (!crashed && thread.stack.is_unwound() && !thread.stack.has_guesses()) return 0;
  const size_t room = thread.end - std::min(thread.end, json.bytes());
  return std::min(capture.settings.stack_bytes, room / 4 * 3);  // base64 makes four bytes of three
}

void write_thread(Json& json, const Capture& capture, const ThreadToWrite& thread, Deadline deadline) {
  TextBuffer<64> kernel_name;
  TextBuffer<256> name;
  bool holds_gil = false;
  uint64_t pthread = 0;
  capture.workspace.threads.add_kernel_name(thread.id, kernel_name);
  for (const cpython::ThreadState& state : cpython::states_of(thread.id)) {
    cpython::add_str(state.name, name);
    holds_gil |= state.holds_gil;
    pthread = state.pthread;
  }
  // What threading would call it, had it been imported.
  if (name.size() == 0) name.add(thread.id == capture.event.pid && pthread != 0 ? "MainThread" : kernel_name.view());
  json.object({}, [&] {
    json.number("thread_id", thread.id);
    name.size() != 0 ? write_masked(json, "thread_name", name.view()) : json.null("thread_name");
    VariableWriter variables(capture, thread.stack, thread.variable_budget);
    if (variables.is_caller()) capture.workspace.callers.add(thread.id);
    const bool has_all_frames = write_frames(json, capture, thread, variables, deadline);
    write_masked_if_any(json, "kernel_name", kernel_name.view());
    json.flag("holds_gil", holds_gil);
    json.string("stopped_by", thread.stopped_by);
    json.flag("unwound", has_all_frames && thread.stack.is_unwound());
    write_stack(json, thread.stack, raw_stack_bytes(json, capture, thread));
    write_thread_context(json, pthread);
    write_wait(json, capture, thread.id, thread.stack);
    write_dependencies(json, capture, thread.id, thread.stack, time_for_dependencies);
    variables.write_sample_index(json);
  });
  if (capture.workspace.threads.has_woken(thread.id)) {
    soft_errors::add("threads", "it ran while it was read, so its frames may be wrong", thread.id);
  }
}

void write_other_thread(Json& json, const Capture& capture, const StoppedThreads::Thread& thread, size_t end,
                        VariableBudget& variable_budget, Deadline deadline) {
  Workspace& workspace = capture.workspace;
  Registers registers{};
  const View stopped_by = workspace.threads.read_registers(thread, registers);
  if (stopped_by == "proc" && thread.state != StoppedThreads::StopState::kSpared)
    soft_errors::add("threads", "it could not be stopped, so most registers are unknown", thread.id);
  if (stopped_by == "none")
    soft_errors::add("threads", "it could not be stopped, so it has no native frames", thread.id);
  workspace.other_stack.capture(thread.id, registers, deadline);
  write_thread(json, capture, {thread.id, workspace.other_stack, stopped_by, end, variable_budget}, deadline);
}

void write_other_threads(Json& json, const Capture& capture, VariableBudget& variable_budget, Deadline due) {
  const Workspace& workspace = capture.workspace;
  const size_t end = json.bytes() + capture.thread_bytes;
  size_t left = workspace.threads.size();
  // Letting the threads go takes about as long as stopping them did, and the dump must still be saved.
  const Microseconds time_to_finish = std::min(capture.budget.end.left() * 2 / 3, 2 * capture.budget.capture);
  for (const StoppedThreads::Thread& thread : workspace.threads) {
    // Each has an equal share of what the earlier ones left.
    const size_t share = (end - std::min(end, json.bytes())) / left--;
    if (json.has_failed()) return;
    if (json.bytes() > kLastThreadAt) return soft_errors::add("size", "there are too many threads to list them all");
    if (capture.budget.end.left() < time_to_finish)
      return soft_errors::add("threads", "there was no time to list them all");
    // Waiting for a slow folder does not use up the time for unwinding.
    const Deadline deadline = {std::min(due.time + workspace.file.time_taken(), capture.budget.end.time)};
    if (thread.id != capture.event.thread && !workspace.threads.has_exited(thread))
      write_other_thread(json, capture, thread, json.bytes() + share, variable_budget, deadline);
    clock::beat();
  }
}

}  // namespace

void write_threads(Json& json, const Capture& capture) {
  const Deadline deadline = capture.budget.end.at_most(capture.budget.capture / 2);
  const View stopped_by = capture.workspace.event_stopped_by;
  // Stacks matter more than variables, so the second half of the time is theirs alone.
  VariableBudget variable_budget(deadline.at_most(capture.budget.capture / 4));
  cpython::forget_held_locks();
  time_for_dependencies = search_deadline(capture).left() / 2;
  json.list("threads", [&] {
    write_thread(json, capture,
                 {capture.event.thread, capture.workspace.event_stack, stopped_by, kLastThreadAt, variable_budget},
                 deadline);
    write_other_threads(json, capture, variable_budget, deadline);
    if (json.bytes() < kLastThreadAt) write_tasks(json, capture);
  });
  write_deaths(json, capture);
}

}  // namespace segvcatch::sections
