// An ELF file as the loader mapped it. Every byte comes from the safe reader and may be nonsense.
#pragma once

#include <elf.h>

#include "safe/text.h"

namespace segvcatch {

struct Span {
  uint64_t address;
  uint64_t size;
};

struct ElfImage {
  uint64_t start;
  uint64_t end;
  uint64_t bias;
  Span headers;  // the program headers; the size is their number
  Span code;     // the first executable segment
  Span eh_frame_hdr;
  Span dynamic;
  uint8_t build_id[64];
  size_t build_id_size;

  uint64_t symbols;
  uint64_t strings;
  uint64_t gnu_hash;
  uint64_t sysv_hash;
  uint64_t soname;
  Span relocations;        // those that name a symbol
  bool seems_unrelocated;  // the loader's changes are gone, as when the file was truncated and written again

  // Returns false if no ELF header lies at `address`.
  bool parse(uint64_t address);

  bool segment(size_t index, Elf64_Phdr& header) const;
  // Whether the loader would map the file's `offset` at `address`, as code.
  bool maps_code(uint64_t address, uint64_t offset) const;
  // Stands in for a missing build id. docs/dump-format.md gives the recipe.
  bool content_id(uint32_t& crc) const;

  bool symbol(uint64_t index, Elf64_Sym& found) const;
  bool find_export(View name, Elf64_Sym& found) const;
  bool find_exported_function(uint64_t address, Elf64_Sym& found) const;
};

// Whether `symbol` is a function that holds `value`.
inline bool is_function_at(const Elf64_Sym& symbol, uint64_t value) {
  return ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF && symbol.st_value <= value &&
         value - symbol.st_value < symbol.st_size;
}

bool read_elf_header(uint64_t address, Elf64_Ehdr& header);

constexpr uint32_t gnu_hash_of(View name) {
  uint32_t hash = 5381;
  for (const char character : name) hash = hash * 33 + static_cast<uint8_t>(character);
  return hash;
}

}  // namespace segvcatch
