#include "collect/names.h"

#include "collect/crash.h"
#include "safe/files.h"
#include "safe/maps.h"
#include "safe/memory.h"
#include "unwind/jit.h"
#include "unwind/modules.h"

namespace segvcatch::names {
namespace {

// Searches are linear, and many threads and recursive calls ask for the same few addresses.
struct Remembered {
  uint64_t instruction;
  const char* source;
  size_t size;
  char symbol[2048];
};
Remembered remembered[61];

bool search_module(const Module& module, uint64_t instruction, Text& name) {
  Elf64_Sym symbol{};
  return module.find_exported_function(instruction, symbol) &&
         memory::read_string(module.strings + symbol.st_name, name);
}

// Lines of "START SIZE name". Where code has replaced other code, the later line holds.
void search_perf_map(uint64_t instruction, Deadline deadline, Text& name) {
  TextBuffer<64> path("/tmp/perf-");
  const sys::File file(path.number(crash.pid).add(".map").c_str(), O_RDONLY | O_NOFOLLOW);
  struct stat status = {};
  if (!sys::stat(file.fd(), status) || !S_ISREG(status.st_mode) || status.st_uid != sys::call(SYS_geteuid)) return;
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

const char* search(uint64_t instruction, const Module* module, Deadline deadline, Text& name) {
  if (module != nullptr) return search_module(*module, instruction, name) ? "memory" : "";
  if (jit::add_name(instruction, name)) return "jit";
  files::access.attempt([&] { search_perf_map(instruction, deadline, name); });
  return name.size() > 0 ? "perf_map" : "";
}

}  // namespace

void reset() {
  for (Remembered& entry : remembered) {
    if (entry.instruction != 0) entry.instruction = 0;  // a write would cost a page that may never be needed
  }
}

Name find(uint64_t instruction, Deadline deadline) {
  const Module* module = modules::find(instruction);
  const bool has_file = module != nullptr && !module->deleted && module->path != "[vdso]";
  if (has_file || !maps::is_executable(instruction)) return {};
  Remembered& entry = remembered[instruction % std::size(remembered)];
  if (entry.instruction != instruction) {
    Text name(entry.symbol, sizeof entry.symbol);
    entry.source = deadline.passed() ? "" : search(instruction, module, deadline, name);
    entry.size = *entry.source == '\0' ? 0 : name.size();
    entry.instruction = instruction;
  }
  return {View(entry.symbol, entry.size), entry.source};
}

}  // namespace segvcatch::names
