#include "collect/names.h"

#include "collect/crash.h"
#include "safe/files.h"
#include "safe/maps.h"
#include "safe/memory.h"
#include "unwind/modules.h"

namespace segvcatch::names {
namespace {

using memory::get;

// Searches are linear, and many threads and recursive calls ask for the same few addresses.
struct Remembered {
  uint64_t instruction;
  View source;
  size_t size;
  char symbol[2048];
};
Remembered remembered[61];
bool files_allowed;

bool search_module(const Module& module, uint64_t instruction, Text& name) {
  Elf64_Sym symbol{};
  return module.find_exported_function(instruction, symbol) &&
         memory::read_string(module.strings + symbol.st_name, name);
}

// An object file that a JIT compiler made for debuggers, with each section's address filled in.
bool search_object_file(uint64_t file, uint64_t instruction, Text& name) {
  constexpr uint64_t kMaxSymbols = 1 << 16;
  Elf64_Ehdr header{};
  if (!read_elf_header(file, header)) return false;
  const auto section = [&](uint64_t index) {
    return get<Elf64_Shdr>(file + header.e_shoff + index * sizeof(Elf64_Shdr));
  };
  for (uint64_t index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr table = section(index);
    for (uint64_t i = 0; table.sh_type == SHT_SYMTAB && i < std::min(table.sh_size / sizeof(Elf64_Sym), kMaxSymbols);
         ++i) {
      const auto symbol = get<Elf64_Sym>(file + table.sh_offset + i * sizeof(Elf64_Sym));
      const uint64_t base = header.e_type == ET_REL ? section(symbol.st_shndx).sh_addr : 0;
      if (is_function_at(symbol, instruction - base)) {
        return memory::read_string(file + section(table.sh_link).sh_offset + symbol.st_name, name);
      }
    }
  }
  return false;
}

// gdb's JIT interface: a descriptor that heads a list of object files.
bool search_jit_objects(uint64_t instruction, Deadline deadline, Text& name) {
  constexpr uint64_t kFirstEntryAt = 16;
  constexpr uint64_t kFileAt = 16;
  constexpr size_t kMaxEntries = 1 << 16;
  for (const Module& module : modules::all()) {
    Elf64_Sym descriptor{};
    if (!module.find_export("__jit_debug_descriptor", descriptor)) continue;
    uint64_t entry = get(module.bias + descriptor.st_value + kFirstEntryAt);
    for (size_t i = 0; i < kMaxEntries && entry != 0 && !deadline.passed(); ++i, entry = get(entry)) {
      if (search_object_file(get(entry + kFileAt), instruction, name)) return true;
    }
  }
  return false;
}

// Lines of "START SIZE name". Where code has replaced other code, the later line holds.
bool search_perf_map(uint64_t instruction, Deadline deadline, Text& name) {
  TextBuffer<64> path("/tmp/perf-");
  const sys::File file(path.number(crash.pid).add(".map").c_str(), O_RDONLY | O_NOFOLLOW);
  struct stat status = {};
  if (!sys::stat(file.fd(), status) || !S_ISREG(status.st_mode) || status.st_uid != sys::call(SYS_geteuid))
    return false;
  size_t lines = 0;
  files::for_each_record(file, '\n', [&](View line) {
    const uint64_t start = parse_number(take_until(line, ' '), 16);
    if (instruction - start < parse_number(take_until(line, ' '), 16)) {
      name.clear();
      name.add(trim(line));
    }
    return ++lines % 4096 != 0 || !deadline.passed();
  });
  return name.size() > 0;
}

View search(uint64_t instruction, const Module* module, Deadline deadline, Text& name) {
  if (module != nullptr) return search_module(*module, instruction, name) ? "memory" : "";
  if (search_jit_objects(instruction, deadline, name)) return "jit";
  return files_allowed && search_perf_map(instruction, deadline, name) ? "perf_map" : "";
}

}  // namespace

void reset(bool may_read_files) {
  files_allowed = may_read_files;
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
    entry.size = entry.source.empty() ? 0 : name.size();
    entry.instruction = instruction;
  }
  return {View(entry.symbol, entry.size), entry.source};
}

}  // namespace segvcatch::names
