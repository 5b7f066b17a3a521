#include "linker/patch.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "safe/arch.h"
#include "safe/elf_image.h"
#include "safe/memory.h"

namespace segvcatch::patch {
namespace {

using memory::address_of;

struct Store {
  uint64_t* word;
  uint64_t value;
};
using Stores = std::vector<Store>;

// Memory that has one protection throughout.
struct Region {
  uint64_t start;
  uint64_t end;
  int protection;

  bool holds(const uint64_t* word) const { return address_of(word) >= start && address_of(word) < end; }
};

uint64_t page_of(uint64_t address) { return address - address % getauxval(AT_PAGESZ); }

bool store_in(const Region& region, Stores::const_iterator first, Stores::const_iterator last) {
  const auto [lowest, highest] = std::minmax_element(first, last, [](auto& a, auto& b) { return a.word < b.word; });
  const uint64_t start = page_of(address_of(lowest->word));
  const uint64_t size = address_of(highest->word + 1) - start;
  const bool is_locked = (region.protection & PROT_WRITE) == 0;
  // NOLINTNEXTLINE(clang-analyzer-security.MmapWriteExec): old linkers put symbols on a page that others execute
  if (is_locked && mprotect(reinterpret_cast<void*>(start), size, region.protection | PROT_WRITE) != 0) return false;
  for (; first != last; ++first) __atomic_store_n(first->word, first->value, __ATOMIC_RELEASE);
  if (is_locked) mprotect(reinterpret_cast<void*>(start), size, region.protection);
  return true;
}

// A loaded library, read directly: the loader vouches for it, and a seccomp filter might kill a healthy process
// for the system calls of the safe reader.
class Library {
 public:
  explicit Library(const dl_phdr_info& info) : info_(info) {
    for (const Elf64_Phdr* header = info.dlpi_phdr; header != info.dlpi_phdr + info.dlpi_phnum; ++header) {
      if (header->p_type == PT_DYNAMIC) dynamic_ = reinterpret_cast<const Elf64_Dyn*>(info.dlpi_addr + header->p_vaddr);
    }
  }

  bool is(void* handle) const {
    link_map* entry = nullptr;
    return dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&entry)) == 0 && entry->l_ld == dynamic_;
  }
  bool is_ours() const { return dynamic_ == _DYNAMIC; }
  uint64_t bias() const { return info_.dlpi_addr; }
  const char* name_of(const Elf64_Sym& symbol) const { return table<char>(DT_STRTAB) + symbol.st_name; }

  // Calls `visit(slot, symbol)` for each GOT slot, and each pointer in its data to another library's symbol.
  template <typename Visit>
  void for_each_slot(Visit visit) const {
    const auto* symbols = table<Elf64_Sym>(DT_SYMTAB);
    const auto scan = [&](const Elf64_Rela* all, size_t start, size_t bytes) {
      for (size_t i = start; i < bytes / sizeof *all; ++i) {
        const uint32_t type = ELF64_R_TYPE(all[i].r_info);
        const Elf64_Sym& symbol = symbols[ELF64_R_SYM(all[i].r_info)];
        const bool is_pointer =
            type == arch::kPointer && symbol.st_shndx == SHN_UNDEF && all[i].r_offset % sizeof(uint64_t) == 0;
        if (type != arch::kJumpSlot && type != arch::kGlobalData && !is_pointer) continue;
        visit(*reinterpret_cast<uint64_t*>(bias() + all[i].r_offset), symbol);
      }
    };
    scan(table<Elf64_Rela>(DT_JMPREL), 0, value(DT_PLTRELSZ));
    scan(table<Elf64_Rela>(DT_RELA), value(DT_RELACOUNT), value(DT_RELASZ));
  }

  // Calls `visit` with each version of the symbol `name`.
  template <typename Visit>
  void for_each_export(View name, Visit visit) const {
    const auto* header = table<uint32_t>(DT_GNU_HASH);
    if (header == nullptr) return;
    const uint32_t* buckets = header + 4 + size_t{2} * header[2];
    const uint32_t* chain = buckets + header[0] - header[1];
    auto* symbols = table<Elf64_Sym>(DT_SYMTAB);
    for (uint32_t index = buckets[gnu_hash_of(name) % header[0]]; index != 0; ++index) {
      if (name == name_of(symbols[index])) visit(symbols[index]);
      if ((chain[index] & 1) != 0) break;
    }
  }

  bool defines(View name) const {
    bool found = false;
    for_each_export(name, [&](const Elf64_Sym& symbol) { found |= symbol.st_shndx != SHN_UNDEF; });
    return found;
  }

  // Calls `visit` with each word of its variables.
  template <typename Visit>
  void for_each_variable(Visit visit) const {
    for (const Elf64_Phdr* header = info_.dlpi_phdr; header != info_.dlpi_phdr + info_.dlpi_phnum; ++header) {
      if (header->p_type != PT_LOAD || (header->p_flags & PF_W) == 0) continue;
      const uint64_t end = bias() + header->p_vaddr + header->p_memsz;
      for (uint64_t at = (bias() + header->p_vaddr + 7) / 8 * 8; at + 8 <= end; at += 8) {
        visit(*reinterpret_cast<uint64_t*>(at));
      }
    }
  }

  // Stores the words, and leaves their pages as protected as they were. The loader maps what is read-only in a few
  // unbroken ranges, and one call of mprotect for each is much quicker than one for each word.
  bool store(const Stores& stores) const {
    bool succeeded = true;
    for (auto first = stores.begin(), last = first; first != stores.end(); first = last) {
      const Region region = region_of(address_of(first->word));
      last = std::find_if(first, stores.end(), [&](const Store& store) { return !region.holds(store.word); });
      succeeded &= store_in(region, first, last);
    }
    return succeeded;
  }

 private:
  uint64_t value(int64_t tag) const {
    for (const Elf64_Dyn* entry = dynamic_; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == tag) return entry->d_un.d_val;
    }
    return 0;
  }

  template <typename T>
  T* table(int64_t tag) const {
    const uint64_t address = value(tag);
    return reinterpret_cast<T*>(address != 0 && address < bias() ? address + bias() : address);
  }

  // The segment that holds `address`, or the part of it that is or is not read-only after relocation.
  Region region_of(uint64_t address) const {
    Region region = {address, address + 1, PROT_READ};
    Region relro = {};
    for (const Elf64_Phdr* header = info_.dlpi_phdr; header != info_.dlpi_phdr + info_.dlpi_phnum; ++header) {
      const uint64_t start = bias() + header->p_vaddr;
      const uint64_t end = start + header->p_memsz;
      // The loader rounds both ends of the RELRO range down.
      if (header->p_type == PT_GNU_RELRO) relro = {page_of(start), page_of(end), PROT_READ};
      if (header->p_type != PT_LOAD || address < start || address >= end) continue;
      region = {start, end, PROT_READ};
      if ((header->p_flags & PF_W) != 0) region.protection |= PROT_WRITE;
      if ((header->p_flags & PF_X) != 0) region.protection |= PROT_EXEC;
    }
    if (address < relro.start) region.end = std::min(region.end, relro.start);
    if (address >= relro.end) region.start = std::max(region.start, relro.end);
    return address >= relro.start && address < relro.end ? relro : region;
  }

  const dl_phdr_info& info_;
  const Elf64_Dyn* dynamic_ = nullptr;
};

template <typename Visit>
void for_each_library(Visit visit) {
  const auto callback = [](dl_phdr_info* info, size_t, void* visitor) {
    (*static_cast<Visit*>(visitor))(Library(*info));
    return 0;
  };
  dl_iterate_phdr(callback, &visit);
}

// dlopen waits for any other that is under way.
void wait_for_loader() {
  if (void* handle = dlopen(LIBC_SO, RTLD_NOLOAD | RTLD_LAZY)) dlclose(handle);
}

bool is_among(const Library& library, const std::vector<void*>& handles) {
  return std::any_of(handles.begin(), handles.end(), [&](void* handle) { return library.is(handle); });
}

// A library that defines one of the functions itself wraps it, and keeps what dlsym(RTLD_NEXT) once gave it.
bool redirect_wrapper(const Library& library, const std::vector<Redirect>& redirects) {
  const auto is_wrapped = [&](const Redirect& redirect) { return library.defines(redirect.name); };
  if (std::none_of(redirects.begin(), redirects.end(), is_wrapped)) return true;
  Stores stores;
  library.for_each_variable([&](uint64_t& word) {
    for (size_t i = 0; word != 0 && i < redirects.size(); ++i) {
      if (word == address_of(redirects[i].from)) stores.push_back({&word, address_of(redirects[i].to)});
    }
  });
  return library.store(stores);
}

}  // namespace

bool redirect_exports(const std::vector<void*>& definers, const std::vector<Redirect>& redirects) {
  bool succeeded = true;
  size_t already_loaded = 0;
  for_each_library([&](const Library& library) {
    ++already_loaded;
    if (!is_among(library, definers)) return;
    Stores stores;
    for (const Redirect& redirect : redirects) {
      library.for_each_export(redirect.name, [&](Elf64_Sym& symbol) {
        if (library.bias() + symbol.st_value != address_of(redirect.from)) return;
        stores.push_back({&symbol.st_value, address_of(redirect.to) - library.bias()});
      });
    }
    succeeded &= library.store(stores);
  });
  // A library that another thread is still relocating must not have its GOT made read-only under it. Those that
  // come later bind to the new values by themselves.
  wait_for_loader();
  // libpython alone has tens of thousands of slots, and nearly all point outside this range.
  uint64_t lowest = UINT64_MAX;
  uint64_t highest = 0;
  for (const Redirect& redirect : redirects) {
    lowest = std::min(lowest, address_of(redirect.from));
    highest = std::max(highest, address_of(redirect.from));
  }
  for_each_library([&](const Library& library) {
    if (already_loaded == 0) return;
    --already_loaded;
    if (library.is_ours()) return;
    if (!is_among(library, definers)) succeeded &= redirect_wrapper(library, redirects);
    Stores stores;
    library.for_each_slot([&](uint64_t& slot, const Elf64_Sym& symbol) {
      if (slot < lowest || slot > highest) return;
      for (const Redirect& redirect : redirects) {
        if (slot != address_of(redirect.from) || View(redirect.name) != library.name_of(symbol)) continue;
        stores.push_back({&slot, address_of(redirect.to)});
      }
    });
    succeeded &= library.store(stores);
  });
  return succeeded;
}

bool replace_imports(void* library, std::initializer_list<Import> imports) {
  bool succeeded = true;
  for_each_library([&](const Library& candidate) {
    if (!candidate.is(library)) return;
    Stores stores;
    candidate.for_each_slot([&](uint64_t& slot, const Elf64_Sym& symbol) {
      for (const Import& import : imports) {
        if (View(import.name) == candidate.name_of(symbol)) stores.push_back({&slot, address_of(import.replacement)});
      }
    });
    succeeded = candidate.store(stores);
  });
  return succeeded;
}

}  // namespace segvcatch::patch
