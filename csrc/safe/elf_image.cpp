#include "safe/elf_image.h"

#include "safe/crc32.h"
#include "safe/memory.h"

namespace segvcatch {
namespace {

// Bounds for loops over numbers that came from the image, each far above what linkers produce.
constexpr size_t kMaxSegments = 256;
constexpr size_t kMaxNotes = 64;
constexpr size_t kMaxDynamicEntries = 4096;
constexpr uint32_t kMaxSymbols = 1 << 20;
constexpr uint32_t kMaxChain = 4096;

constexpr uint64_t round_up(uint64_t value, uint64_t step) { return (value + step - 1) / step * step; }

struct GnuHashTable {
  struct {
    uint32_t bucket_count, first_symbol, bloom_words, bloom_shift;
  } header{};
  uint64_t buckets = 0;

  bool open(uint64_t address) {
    if (address == 0 || !memory::read(address, header) || header.bucket_count == 0) return false;
    buckets = address + sizeof header + uint64_t{header.bloom_words} * sizeof(uint64_t);
    return true;
  }
  uint32_t bucket(uint64_t index) const { return memory::get<uint32_t>(buckets + index * sizeof(uint32_t)); }
  // The chain follows the buckets. Its lowest bit marks a bucket's last symbol.
  uint32_t chain(uint64_t symbol) const { return bucket(header.bucket_count + symbol - header.first_symbol); }
};

uint32_t count_symbols(const ElfImage& image) {
  GnuHashTable table;
  if (!table.open(image.gnu_hash)) {
    return image.sysv_hash != 0 ? std::min(memory::get<uint32_t>(image.sysv_hash + 4), kMaxSymbols) : 0;
  }
  uint32_t last = 0;
  for (uint32_t i = 0; i < std::min(table.header.bucket_count, kMaxSymbols); ++i)
    last = std::max(last, table.bucket(i));
  for (uint32_t i = 0; i < kMaxChain && last != 0 && (table.chain(last) & 1) == 0; ++i) ++last;
  return std::min(last, kMaxSymbols) + 1;
}

void read_build_id(ElfImage& image, const Elf64_Phdr& segment) {
  constexpr uint32_t kGnu = 0x00554e47;  // "GNU\0"
  const uint64_t alignment = segment.p_align == 8 ? 8 : 4;
  const uint64_t notes = image.bias + segment.p_vaddr;
  Elf64_Nhdr note{};
  uint64_t at = 0;
  for (size_t i = 0; i < kMaxNotes && at < segment.p_filesz && memory::read(notes + at, note); ++i) {
    const uint64_t content = round_up(at + sizeof note + note.n_namesz, alignment);
    if (note.n_type == NT_GNU_BUILD_ID && memory::get<uint32_t>(notes + at + sizeof note) == kGnu &&
        note.n_descsz <= sizeof image.build_id &&
        memory::read_some(notes + content, image.build_id, note.n_descsz) == note.n_descsz) {
      image.build_id_size = note.n_descsz;
    }
    at = round_up(content + note.n_descsz, alignment);
  }
}

void read_dynamic_section(ElfImage& image) {
  uint64_t relative_count = 0;
  Elf64_Dyn entry{};
  for (size_t i = 0; i < std::min(image.dynamic.size / sizeof entry, kMaxDynamicEntries); ++i) {
    if (!memory::read(image.dynamic.address + i * sizeof entry, entry) || entry.d_tag == DT_NULL) break;
    // glibc adds the bias to these addresses in place, except in the vDSO.
    const uint64_t value = entry.d_un.d_val;
    const uint64_t address = value < image.start ? value + image.bias : value;
    switch (entry.d_tag) {
      case DT_SYMTAB: image.symbols = address; break;
      case DT_GNU_HASH: image.gnu_hash = address; break;
      case DT_HASH: image.sysv_hash = address; break;
      case DT_SONAME: image.soname = value; break;
      case DT_RELA: image.relocations.address = address; break;
      case DT_RELASZ: image.relocations.size = value; break;
      case DT_RELACOUNT: relative_count = value; break;
      case DT_STRTAB:
        image.strings = address;
        image.seems_unrelocated = address != value;
        break;
      default: break;
    }
  }
  if (image.soname != 0) image.soname += image.strings;
  const uint64_t relative_bytes = std::min(relative_count * sizeof(Elf64_Rela), image.relocations.size);
  image.relocations = {image.relocations.address + relative_bytes, image.relocations.size - relative_bytes};
}

bool add_to_crc(Span span, uint32_t& crc) {
  char chunk[4096];
  for (uint64_t done = 0; done < span.size; done += sizeof chunk) {
    const size_t count = std::min<uint64_t>(span.size - done, sizeof chunk);
    if (memory::read_some(span.address + done, chunk, count) != count) return false;
    crc = crc32(View(chunk, count), crc);
  }
  return true;
}

}  // namespace

bool read_elf_header(uint64_t address, Elf64_Ehdr& header) {
  return memory::read(address, header) && std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
         header.e_ident[EI_CLASS] == ELFCLASS64;
}

bool ElfImage::parse(uint64_t address) {
  *this = {};
  Elf64_Ehdr file{};
  if (!read_elf_header(address, file)) return false;
  start = address;
  headers = {address + file.e_phoff, std::min<uint64_t>(file.e_phnum, kMaxSegments)};
  Elf64_Phdr header{};
  for (size_t i = 0; segment(i, header); ++i) {
    if (header.p_type != PT_LOAD) continue;
    if (end == 0) bias = address - (header.p_vaddr - header.p_offset);
    end = std::max(end, bias + header.p_vaddr + header.p_memsz);
    if ((header.p_flags & PF_X) != 0 && code.size == 0) code = {bias + header.p_vaddr, header.p_filesz};
  }
  for (size_t i = 0; segment(i, header); ++i) {
    if (header.p_type == PT_GNU_EH_FRAME) eh_frame_hdr = {bias + header.p_vaddr, header.p_filesz};
    if (header.p_type == PT_DYNAMIC) dynamic = {bias + header.p_vaddr, header.p_filesz};
    if (header.p_type == PT_NOTE) read_build_id(*this, header);
  }
  read_dynamic_section(*this);
  return end > start;
}

bool ElfImage::segment(size_t index, Elf64_Phdr& header) const {
  return index < headers.size && memory::read(headers.address + index * sizeof header, header);
}

bool ElfImage::maps_code(uint64_t address, uint64_t offset) const {
  Elf64_Phdr header{};
  for (size_t i = 0; segment(i, header); ++i) {
    const bool is_code = header.p_type == PT_LOAD && (header.p_flags & PF_X) != 0;
    if (is_code && bias + header.p_vaddr - header.p_offset == address - offset) return true;
  }
  return false;
}

bool ElfImage::content_id(uint32_t& crc) const {
  constexpr uint64_t kCodeBytes = 32768;
  constexpr uint64_t kTableBytes = 65536;
  const uint64_t edge = std::min(code.size, kCodeBytes);
  crc = 0;
  return edge != 0 && add_to_crc({code.address, edge}, crc) &&
         add_to_crc({code.address + code.size - edge, edge}, crc) &&
         add_to_crc({eh_frame_hdr.address, std::min(eh_frame_hdr.size, kTableBytes)}, crc);
}

bool ElfImage::symbol(uint64_t index, Elf64_Sym& found) const {
  return symbols != 0 && memory::read(symbols + index * sizeof found, found);
}

bool ElfImage::find_export(View name, Elf64_Sym& found) const {
  const auto is_wanted = [&](uint32_t index) {
    TextBuffer<1024> other;
    return symbol(index, found) && found.st_shndx != SHN_UNDEF && memory::read_string(strings + found.st_name, other) &&
           other.view() == name;
  };
  GnuHashTable table;
  if (!table.open(gnu_hash)) {
    for (uint32_t index = count_symbols(*this); index > 0; --index) {
      if (is_wanted(index - 1)) return true;
    }
    return false;
  }
  const uint32_t hash = gnu_hash_of(name);
  uint32_t index = table.bucket(hash % table.header.bucket_count);
  for (uint32_t steps = 0; index != 0 && steps < kMaxChain; ++steps, ++index) {
    const uint32_t link = table.chain(index);
    if ((link | 1) == (hash | 1) && is_wanted(index)) return true;
    if ((link & 1) != 0) break;
  }
  return false;
}

bool ElfImage::find_exported_function(uint64_t address, Elf64_Sym& found) const {
  const uint32_t count = count_symbols(*this);
  bool any = false;
  Elf64_Sym candidate{};
  for (uint32_t index = 0; index < count && symbol(index, candidate); ++index) {
    if (!is_function_at(candidate, address - bias)) continue;
    found = candidate;
    any = true;
    if (ELF64_ST_BIND(candidate.st_info) == STB_GLOBAL) break;
  }
  return any;
}

}  // namespace segvcatch
