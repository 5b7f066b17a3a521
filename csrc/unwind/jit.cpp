#include "unwind/jit.h"

#include "safe/files.h"
#include "safe/maps.h"
#include "safe/memory.h"
#include "safe/target.h"
#include "unwind/modules.h"

namespace segvcatch::jit {
namespace {

using memory::get;

constexpr View kDescriptorName = "__jit_debug_descriptor";

struct Descriptor {
  uint32_t version, action;
  uint64_t changed_entry, first_entry;
};

struct Entry {
  uint64_t next, previous, file, file_size;
};

class ObjectFile {
 public:
  bool open(uint64_t address) {
    address_ = address;
    return read_elf_header(address, header_);
  }

  Elf64_Shdr section(uint64_t index) const {
    return get<Elf64_Shdr>(address_ + header_.e_shoff + index * sizeof(Elf64_Shdr));
  }

  template <typename Match>
  Elf64_Shdr find_section(Match match) const {
    for (uint64_t index = 1; index < header_.e_shnum; ++index) {
      if (const Elf64_Shdr found = section(index); match(found)) return found;
    }
    return {};
  }

  bool holds(uint64_t instruction) const {
    return find_section([=](const Elf64_Shdr& s) {
             return (s.sh_flags & SHF_EXECINSTR) != 0 && instruction - s.sh_addr < s.sh_size;
           }).sh_size != 0;
  }

  Span eh_frame() const {
    const Elf64_Shdr found = find_section([this](const Elf64_Shdr& s) {
      TextBuffer<16> name;
      return add_string(header_.e_shstrndx, s.sh_name, name) && name.view() == ".eh_frame";
    });
    return {found.sh_addr, found.sh_size};
  }

  bool add_function_name(uint64_t instruction, Text& name) const {
    constexpr uint64_t kMaxSymbols = 1 << 16;
    const Elf64_Shdr table = find_section([](const Elf64_Shdr& s) { return s.sh_type == SHT_SYMTAB; });
    for (uint64_t i = 0; i < std::min(table.sh_size / sizeof(Elf64_Sym), kMaxSymbols); ++i) {
      const auto symbol = get<Elf64_Sym>(address_ + table.sh_offset + i * sizeof(Elf64_Sym));
      const uint64_t base = header_.e_type == ET_REL ? section(symbol.st_shndx).sh_addr : 0;
      if (is_function_at(symbol, instruction - base)) return add_string(table.sh_link, symbol.st_name, name);
    }
    return false;
  }

 private:
  bool add_string(uint64_t table, uint64_t offset, Text& text) const {
    return memory::read_string(address_ + section(table).sh_offset + offset, text);
  }

  uint64_t address_ = 0;
  Elf64_Ehdr header_{};
};

List<uint64_t, 16> descriptors;
bool searched;
Deadline search_deadline;
// A recursion asks about the same address again and again.
uint64_t last_instruction;
uint64_t last_file;

template <typename T>
bool read_at(const sys::File& file, uint64_t offset, T& value) {
  return sys::call(SYS_pread64, file.fd(), &value, sizeof value, offset) == sizeof value;
}

bool is_descriptor(const Module& module, const sys::File& file, uint64_t names, const Elf64_Sym& symbol) {
  char name[kDescriptorName.size() + 1] = {};
  return symbol.st_size == sizeof(Descriptor) && ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT &&
         get<Descriptor>(module.bias + symbol.st_value).version == 1 && read_at(file, names + symbol.st_name, name) &&
         name[kDescriptorName.size()] == '\0' && name == kDescriptorName;
}

// llvmlite does not export its descriptor, so only its file's full symbol table has it.
void search_file_of(const Module& module) {
  const sys::File file(MappedPath(module.path).c_str(), O_RDONLY);
  Elf64_Ehdr header{};
  Elf64_Shdr table{};
  Elf64_Shdr names{};
  if (!read_at(file, 0, header)) return;
  // Linkers put it near the end.
  for (uint64_t index = header.e_shnum; index > 0 && table.sh_type != SHT_SYMTAB; --index) {
    if (!read_at(file, header.e_shoff + (index - 1) * sizeof table, table)) return;
  }
  if (table.sh_type != SHT_SYMTAB || !read_at(file, header.e_shoff + table.sh_link * sizeof names, names)) return;
  Elf64_Sym symbols[2048] = {};
  for (uint64_t done = 0; done < table.sh_size && !search_deadline.passed(); done += sizeof symbols) {
    const uint64_t wanted = std::min<uint64_t>(table.sh_size - done, sizeof symbols);
    const long count = sys::call(SYS_pread64, file.fd(), symbols, wanted, table.sh_offset + done);
    if (count <= 0) return;
    for (size_t i = 0; i < count / sizeof *symbols; ++i) {
      if (is_descriptor(module, file, names.sh_offset, symbols[i])) descriptors.add(module.bias + symbols[i].st_value);
    }
  }
}

void find_descriptors() {
  searched = true;
  for (const Module& module : modules::all()) {
    Elf64_Sym symbol{};
    if (module.find_export(kDescriptorName, symbol)) {
      descriptors.add(module.bias + symbol.st_value);
    } else if (target.is_core()) {
      search_file_of(module);
    } else if (!module.deleted && starts_with(module.path, "/") && !search_deadline.passed()) {
      files::access.attempt([&] { search_file_of(module); });
    }
  }
}

bool find_object(uint64_t instruction, ObjectFile& object) {
  constexpr size_t kMaxEntries = 1 << 16;
  if (instruction == last_instruction) return object.open(last_file);
  if (!maps::is_executable(instruction)) return false;
  if (!searched) find_descriptors();
  last_instruction = instruction;
  for (const uint64_t descriptor : descriptors) {
    Entry entry = {get<Descriptor>(descriptor).first_entry, 0, 0, 0};
    for (size_t i = 0; i < kMaxEntries && memory::read(entry.next, entry) && !search_deadline.passed(); ++i) {
      last_file = entry.file;
      if (object.open(entry.file) && object.holds(instruction)) return true;
    }
  }
  last_file = 0;
  return false;
}

}  // namespace

void reset(Deadline deadline) {
  descriptors.clear();
  searched = false;
  search_deadline = deadline;
  last_instruction = last_file = 0;
}

bool add_name(uint64_t instruction, Text& name) {
  ObjectFile object;
  return find_object(instruction, object) && object.add_function_name(instruction, name);
}

Span eh_frame_for(uint64_t instruction) {
  ObjectFile object;
  return find_object(instruction, object) ? object.eh_frame() : Span{};
}

}  // namespace segvcatch::jit
