#include "capture/capture.h"

#include "capture/last_output.h"
#include "capture/sections/sections.h"
#include "capture/sections/variables.h"
#include "cpython/interpreter.h"
#include "dump/recorder_socket.h"
#include "safe/files.h"
#include "safe/guard.h"
#include "safe/maps.h"
#include "safe/random.h"
#include "safe/soft_errors.h"
#include "safe/target.h"
#include "unwind/jit.h"
#include "unwind/modules.h"
#include "unwind/tables.h"

namespace segvcatch {
namespace {

constexpr int kFormatVersion = 1;

template <typename Step>
void guarded(const Capture& capture, View stage, Step step) {
  Json& json = capture.workspace.json;
  const size_t depth = json.depth();
  if (guard::run(step)) return;
  if (json.depth() > depth) json.close_to(depth);
  soft_errors::add(stage, TextBuffer<128>("the capture faulted, so this is incomplete: ").add(stage).view());
}

void write_section(const Capture& capture, View stage, void (*write)(Json&, const Capture&)) {
  guarded(capture, stage, [&] { write(capture.workspace.json, capture); });
}

void write_modules(const Capture& capture) {
  files::access.attempt([&] { guarded(capture, "modules", [] { modules::examine_files(facts.armed_time); }); });
  write_section(capture, "modules", sections::write_modules);
}

void write_beginning(const Capture& capture, View id) {
  Json& json = capture.workspace.json;
  json.number("format_version", kFormatVersion);
  json.string("id", id);
  json.time("time", capture.event.time);
  json.number("pid", capture.event.pid);
  write_section(capture, "event", sections::write_event);
  write_section(capture, "crash_info", sections::write_crash_info);
  write_section(capture, "hunt", sections::write_hunt);
  write_section(capture, "python", sections::write_python);
  write_section(capture, "context", sections::write_context);
  write_section(capture, "position", sections::write_position);
  write_section(capture, "job", sections::write_job);
  write_section(capture, "progress", sections::write_progress);
  json.list("findings", [] {});
}

// A copy that is cut off can still be named if these come before the threads, but they need not hold any thread up.
void write_process_and_modules(const Capture& capture) {
  write_section(capture, "system_info", sections::write_system_info);
  write_section(capture, "process", sections::write_process);
  write_section(capture, "watch", sections::write_watch);
  write_section(capture, "distributed", sections::write_distributed);
  write_modules(capture);
}

void write_ending(const Capture& capture) {
  Json& json = capture.workspace.json;
  write_section(capture, "memory_map", sections::write_memory_map);
  if (capture.event.is_crash()) write_section(capture, "symbol_collisions", sections::write_symbol_collisions);
  write_section(capture, "sources", sections::write_sources);
  sections::write_capture(json, capture);
  sections::write_soft_errors(json);
}

void write_process_state(Json& json, const Capture& capture) {
  json.object("process", [&] {
    sections::write_memory_use(json);
    sections::write_open_files(json, capture);
  });
}

// Calls `visit` with the dump folder, and then with each spare one.
template <typename Visit>
void for_each_dump_folder(const Settings& settings, Visit visit) {
  settings.folder.for_each([&](View path) { visit(DumpFile::Folder{path, false}); });
  settings.spare_folders.for_each(
      [&](View start) { visit(DumpFile::Folder{Path(start).number(sys::call(SYS_geteuid)).view(), true}); });
}

void choose_file(const Capture& capture, const DumpFile::Folder& folder, View id) {
  // A slow folder must leave time for the spare ones.
  const Microseconds time_limit = std::min(2 * capture.budget.capture, capture.budget.end.left() / 2);
  capture.workspace.file.choose(folder, {capture.event.time, capture.event.pid, id}, time_limit);
}

long write_json(const Capture& capture, View id, Json::Write* write, void* destination) {
  Workspace& workspace = capture.workspace;
  if (!workspace.json.rewind()) {
    workspace.json.start(capture.buffer, write, destination);
    write_beginning(capture, id);
    if (!capture.resumes_threads) write_process_and_modules(capture);
    write_section(capture, "threads", sections::write_threads);
    workspace.json.mark();
  }
  if (capture.resumes_threads) {
    workspace.threads.resume();
    write_process_and_modules(capture);
  }
  write_ending(capture);
  return workspace.json.finish();
}

long write_to_folder(const Capture& capture, const DumpFile::Folder& folder, View id) {
  choose_file(capture, folder, id);
  const long error = write_json(capture, id, DumpFile::append_to, &capture.workspace.file);
  return error != 0 ? error : capture.workspace.file.commit();
}

bool send_to_recorder(const Capture& capture, View id) {
  DumpFile& file = capture.workspace.file;
  choose_file(capture, {"", false}, id);
  file.keep_in_memory();
  long error = write_json(capture, id, DumpFile::append_to, &file);
  recorder::Socket socket = {};
  if (error == 0) error = socket.connect("visitor");
  if (error == 0) {
    const PassedVariables variables(capture.settings);
    TextBuffer<256> words("dump ");
    words.add(capture.event.kind_name()).add(' ').add(file_name(file.path())).add(' ').add(id);
    const Termination& signal = capture.event.termination;
    words.add(' ').number(signal.signal).add(' ').number(signal.sender).add(' ').number(signal.has_handler);
    error = variables.error();
    if (error == 0) error = socket.send(words.view(), {}, {file.descriptor(), variables.fd()});
  }
  socket.close();
  file.discard();
  return error == 0;
}

}  // namespace

void Capture::survey() {
  files::access = {!avoids_files && !target.is_core(), false};  // a file need not be as it was when a core was written
  workspace.json.clear();
  workspace.callers.clear();
  workspace.names.clear();
  workspace.sources.clear();
  workspace.path[0] = '\0';
  jit::reset(budget.end.at_most(budget.capture));
  if (!memory::open(!avoids_vm_read)) soft_errors::add("memory", "no memory could be read, so the dump has no stacks");
  guarded(*this, "memory_map", [] {
    if (!maps::load()) soft_errors::add("memory_map", "/proc cannot be read, so the map holds only the modules");
    if (maps::all().full()) soft_errors::add("memory_map", "there are too many mappings to list them all");
  });
  if (!tables::available()) soft_errors::add("unwind", "libunwind is not loaded, so native frames are guesses");
  if (facts.hooks == "failed") {
    soft_errors::add("hooks", "libc could not be hooked: later handlers and threads' stack overflows can hide a crash");
  }
  if (avoids_files) soft_errors::add("files", "a file system hung, so no file was examined");
  guarded(*this, "modules", [] { modules::load(facts.loader_state); });
  guarded(*this, "hunt", [this] { workspace.hunted.load(); });
  guarded(*this, "python", cpython::load_thread_states);
  guarded(*this, "python", cpython::load_thread_objects);
  Registers registers{};
  if (event.is_crash()) {
    if (target.is_core()) workspace.threads.read_registers(*workspace.threads.find(event.thread), registers);
    guarded(*this, "crash_info", [&] {
      target.is_core() ? find_fault_in_core(event, registers, workspace.fault) : find_fault(event, workspace.fault);
    });
    guarded(*this, "hunt", [this] { workspace.hunted.find_block(event, workspace.fault); });
    registers = workspace.fault.registers;
    workspace.event_stopped_by = "crash";
  } else if (event.thread == event.caller) {
    arch::read_context(event.context, registers);
    workspace.event_stopped_by = event.kind == EventKind::kTerminated ? "signal" : "itself";
  } else {
    const StoppedThreads::Thread* main = workspace.threads.find(event.thread);
    workspace.event_stopped_by = main != nullptr ? workspace.threads.read_registers(*main, registers) : "none";
  }
  workspace.event_stack.capture(event.thread, registers, budget.end.at_most(budget.capture * 2 / 3));
  guarded(*this, "process", [this] { workspace.environment.load(settings); });
  if (event.is_crash()) {
    guarded(*this, "crash_info", [this] { last_output::load(event, workspace.fault, workspace.event_stack); });
  }
}

void Capture::write_dump() {
  workspace.file.remove_partial();  // of a collector that died
  const View id =
      Text(workspace.id, sizeof workspace.id).digits(random_word(), 16, 16).digits(random_word(), 16, 16).view();
  if (tries_recorder && send_to_recorder(*this, id)) {
    Text(workspace.path, sizeof workspace.path).add(workspace.file.path());
    return;
  }
  size_t next_index = 0;
  for_each_dump_folder(settings, [&](const DumpFile::Folder& folder) {
    const size_t index = next_index++;
    if (index < first_folder || workspace.is_saved()) return;
    workspace.folder_index = index;
    if (const long error = write_to_folder(*this, folder, id)) {
      soft_errors::add_errno("folder", TextBuffer<400>("cannot write to ").add(folder.path).view(), error);
      workspace.file.discard();
    } else {
      Text(workspace.path, sizeof workspace.path).add(workspace.file.path());
    }
  });
}

void Capture::write_dump_to(Json::Write* write, void* destination, View id) {
  write_json(*this, id, write, destination);
}

void Capture::touch_python_state() {
  workspace.json.start(buffer, [](void*, View) { return 0L; }, nullptr);
  guarded(*this, "python", cpython::load_thread_states);
  guarded(*this, "python", cpython::load_thread_objects);
  const Deadline deadline = budget.end.at_most(budget.capture / 10);
  workspace.event_stack.capture(event.thread, {}, deadline);
  for (const auto write : {sections::write_event, sections::write_position}) write_section(*this, "python", write);
  for (const StoppedThreads::Thread& thread : workspace.threads) {
    if (deadline.passed()) break;
    workspace.other_stack.capture(thread.id, {}, deadline);
    guarded(*this, "python", [&] { sections::write_variables(workspace.json, *this, workspace.other_stack); });
  }
}

void Capture::write_identity() {
  workspace.json.number("format_version", kFormatVersion);
  workspace.json.number("pid", event.pid);
  write_section(*this, "python", sections::write_python);
  write_section(*this, "job", sections::write_job);
  write_section(*this, "system_info", sections::write_system_info);
  write_section(*this, "process", sections::write_process);
  write_section(*this, "watch", sections::write_watch_settings);
  sections::write_capture(workspace.json, *this);
}

void Capture::write_state() {
  workspace.sources.clear();
  guarded(*this, "python", cpython::load_thread_states);
  guarded(*this, "python", cpython::load_thread_objects);
  workspace.json.time("time", event.time);
  write_section(*this, "event", sections::write_event);
  write_section(*this, "context", sections::write_context);
  write_section(*this, "position", sections::write_position);
  write_section(*this, "distributed", sections::write_distributed);
  write_section(*this, "progress", sections::write_progress);
  write_section(*this, "process", write_process_state);
  write_section(*this, "watch", sections::write_watch_state);
  write_section(*this, "threads", sections::write_running_threads);
}

uint64_t Capture::event_pthread() const {
  const cpython::ThreadStates states = cpython::states_of(event.thread);
  return event.thread == event.caller || states.begin() == states.end() ? event.pthread : states.begin()->pthread;
}

bool Capture::learn_from_failure(const Collector::Result& result) {
  const bool hung = result.outcome == Collector::Outcome::kHung;
  const bool hung_on_folder = hung && workspace.file.is_busy();
  const bool hung_on_file = hung && !hung_on_folder && files::access.busy;
  soft_errors::keep_only("folder");
  if (hung_on_folder) {
    soft_errors::add("folder",
                     TextBuffer<400>("cannot write to ").add(workspace.file.folder()).add(": it hung").view());
    first_folder = workspace.folder_index + 1;
    workspace.file.forget();
  }
  avoids_files |= hung_on_file;
  avoids_vm_read |= result.signal == SIGSYS;
  return hung_on_folder || hung_on_file;
}

}  // namespace segvcatch
