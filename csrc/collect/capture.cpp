#include "collect/capture.h"

#include "arm/config.h"
#include "collect/environment.h"
#include "collect/names.h"
#include "collect/sections.h"
#include "cpython/interpreter.h"
#include "dump/file.h"
#include "safe/files.h"
#include "safe/guard.h"
#include "safe/maps.h"
#include "safe/soft_errors.h"
#include "safe/sys.h"
#include "unwind/jit.h"
#include "unwind/modules.h"
#include "unwind/tables.h"

namespace segvcatch::capture {
namespace {

constexpr int kFormatVersion = 1;

Json json;
DumpFile file;
size_t folder_index;

template <typename Step>
void guarded(View stage, Step step) {
  const size_t depth = json.depth();
  if (guard::run(step)) return;
  if (json.depth() > depth) json.close_to(depth);
  soft_errors::add(stage, TextBuffer<128>("the capture faulted, so this is incomplete: ").add(stage).view());
}

void make_id(Text& id) {
  uint64_t words[2] = {};
  constexpr int kNoBlocking = 1;  // GRND_NONBLOCK
  if (sys::call(SYS_getrandom, words, sizeof words, kNoBlocking) != sizeof words) {
    sys::File("/dev/urandom", O_RDONLY).read(words, sizeof words);
  }
  // These keep ids apart even if both sources failed. The stack's address differs from run to run.
  constexpr uint64_t kMixer = 0x9e3779b97f4a7c15;
  id.digits(words[0] ^ (static_cast<uint64_t>(crash.time) * kMixer + crash.pid) * kMixer, 16, 16);
  id.digits(words[1] ^ (crash.handler_stack * kMixer + crash.thread) * kMixer, 16, 16);
}

void survey(const Options& options, memory::Method method, Deadline deadline, Result& result) {
  guarded("memory_map", [] {
    if (!maps::load()) soft_errors::add("memory_map", "/proc cannot be read, so the map holds only the modules");
    if (maps::all().full()) soft_errors::add("memory_map", "there are too many mappings to list them all");
  });
  if (method == memory::Method::kNone) soft_errors::add("memory", "no memory could be read, so the dump has no stacks");
  if (!tables::available()) soft_errors::add("unwind", "libunwind is not loaded, so native frames are guesses");
  if (config.hooks == "failed") {
    soft_errors::add("hooks", "libc could not be hooked: later handlers and threads' stack overflows can hide a crash");
  }
  if (!options.look_at_files) soft_errors::add("files", "a file system hung, so no file was examined");
  guarded("modules", [] { modules::load(config.loader_state); });
  guarded("python", cpython::load_thread_states);
  guarded("crash_info", [&] { find_fault(result.fault); });
  result.crashed.capture(crash.thread, result.fault.registers, deadline);
  guarded("process", environment::load);
  files::access.attempt([] { guarded("modules", [] { modules::examine_files(config.armed_time); }); });
}

void write_capture(const Options& options, memory::Method method) {
  json.object("capture", [&] {
    json.string("version", config.version);
    json.string("collector", options.in_handler ? "handler" : "process");
    json.string("hooks", config.hooks);
    if (method != memory::Method::kNone) {
      json.string("memory_reader", method == memory::Method::kPipe ? "pipe" : "process_vm_readv");
    }
    json.number("microseconds", clock::now() - crash.began);
  });
}

void write_soft_errors() {
  json.list("soft_errors", [] {
    for (const soft_errors::Entry& entry : soft_errors::entries) {
      json.object({}, [&] {
        json.string("stage", entry.stage);
        json.string("message", entry.message);
        if (entry.thread != 0) json.number("thread_id", entry.thread);
      });
    }
  });
}

void write_sections(View id, const Result& result, Deadline deadline) {
  using namespace sections;
  json.number("format_version", kFormatVersion);
  json.string("id", id);
  json.time("time", crash.time);
  json.number("pid", crash.pid);
  forget_sources();
  guarded("crash_info", [&] { write_crash_info(json, result.fault, result.crashed); });
  guarded("system_info", [] { write_system_info(json); });
  guarded("python", [] { write_python(json); });
  guarded("process", [] { write_process(json); });
  guarded("context", [] { write_context(json); });
  json.list("findings", [] {});
  guarded("modules", [] { write_modules(json); });
  guarded("threads", [&] { write_threads(json, result.crashed, deadline); });
  guarded("memory_map", [] { write_memory_map(json); });
  guarded("symbol_collisions", [&] { write_symbol_collisions(json, deadline); });
  files::access.attempt([&] { guarded("sources", [&] { write_sources(json, deadline); }); });
}

}  // namespace

void write_dump(const Options& options, memory::Method method, const Budget& budget, Result& result) {
  files::access = {options.look_at_files, false};
  json.start(-1);
  names::reset();
  jit::reset(budget.end.at_most(budget.capture));
  survey(options, method, budget.end.at_most(budget.capture * 2 / 3), result);
  TextBuffer<33> id;
  make_id(id);
  const Deadline deadline = budget.end.at_most(budget.capture / 2);
  folder_index = 0;
  for (View rest = config.folders.all(); !rest.empty() && !result.saved(); ++folder_index) {
    const View folder = take_until(rest, '\0');
    if (folder_index < options.first_folder) continue;
    long error = file.create(folder, folder_index > 0, crash.time, crash.pid, id.view());
    if (error == 0) {
      json.start(file.descriptor());
      json.object({}, [&] {
        write_sections(id.view(), result, deadline);
        write_capture(options, method);
        write_soft_errors();
      });
      error = json.finish();
    }
    if (error == 0) error = file.commit();
    if (error == 0) {
      Text(result.path, sizeof result.path).add(file.path());
    } else {
      file.discard();
      soft_errors::add_errno("folder", TextBuffer<400>("cannot write to ").add(folder).view(), error);
    }
  }
}

void learn_from_failure(bool hung, Options& options) {
  if (hung && (json.is_writing() || file.is_busy())) {
    options.first_folder = folder_index + 1;
    soft_errors::add("folder", "writing to the dump folder hung");
    return;
  }
  if (hung && files::access.busy) options.look_at_files = false;
  file.remove_partial();
}

}  // namespace segvcatch::capture
