#include "capture/names.h"

#include "safe/files.h"
#include "safe/maps.h"
#include "safe/memory.h"
#include "safe/target.h"
#include "unwind/jit.h"
#include "unwind/modules.h"

namespace segvcatch {
namespace {

bool search_module(const Module& module, uint64_t instruction, Text& name) {
  Elf64_Sym symbol{};
  return module.find_exported_function(instruction, symbol) &&
         memory::read_string(module.strings + symbol.st_name, name);
}

// Lines of "START SIZE name". Where code has replaced other code, the later line holds.
void search_perf_map(pid_t pid, uint64_t instruction, Deadline deadline, Text& name) {
  TextBuffer<64> path("/tmp/perf-");
  path.number(target.is_own() ? pid : target.inner_pid).add(".map");
  const sys::File file(TargetPath(path.view()).c_str(), O_RDONLY | O_NOFOLLOW);
  struct stat status = {};
  if (!sys::stat(file.fd(), status) || !S_ISREG(status.st_mode) || status.st_uid != target.user()) return;
  size_t lines = 0;
  files::for_each_record(file, '\n', [&](View line) {
    const uint64_t start = parse_number(take_until(line, ' '), 16);
    if (instruction - start < parse_number(take_until(line, ' '), 16)) {
      name.clear();
      name.add(trim(line));
    }
    return ++lines % 4096 != 0 || !deadline.passed();
  });
}

const char* search(pid_t pid, uint64_t instruction, const Module* module, Deadline deadline, Text& name) {
  if (module != nullptr) return search_module(*module, instruction, name) ? "memory" : "";
  if (jit::add_name(instruction, name)) return "jit";
  files::access.attempt([&] { search_perf_map(pid, instruction, deadline, name); });
  return name.size() > 0 ? "perf_map" : "";
}

}  // namespace

void Names::clear() { std::fill(std::begin(instructions_), std::end(instructions_), 0); }

Names::Name Names::find(pid_t pid, uint64_t instruction, Deadline deadline) {
  const Module* module = modules::find(instruction);
  const bool has_file = module != nullptr && !module->deleted && module->path != "[vdso]";
  if (has_file || !maps::is_executable(instruction)) return {};
  const size_t slot = instruction % kRemembered;
  Entry& entry = entries_[slot];
  if (instructions_[slot] != instruction) {
    Text name(entry.symbol, sizeof entry.symbol);
    entry.source = deadline.passed() ? "" : search(pid, instruction, module, deadline, name);
    entry.size = *entry.source == '\0' ? 0 : name.size();
    instructions_[slot] = instruction;
  }
  return {View(entry.symbol, entry.size), entry.source};
}

}  // namespace segvcatch
