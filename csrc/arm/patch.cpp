#include "arm/patch.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "safe/elf_image.h"
#include "safe/memory.h"
#include "unwind/arch.h"

namespace segvcatch::patch {
namespace {

using memory::address_of;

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

  // Calls `visit(slot, symbol)` for each GOT slot.
  template <typename Visit>
  void for_each_slot(Visit visit) const {
    const auto* symbols = table<Elf64_Sym>(DT_SYMTAB);
    const auto scan = [&](const Elf64_Rela* all, size_t start, size_t bytes) {
      for (size_t i = start; i < bytes / sizeof *all; ++i) {
        const uint32_t type = ELF64_R_TYPE(all[i].r_info);
        if (type != arch::kJumpSlot && type != arch::kGlobalData) continue;
        visit(*reinterpret_cast<uint64_t*>(bias() + all[i].r_offset), symbols[ELF64_R_SYM(all[i].r_info)]);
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

  // Stores one word, and leaves its page as protected as it was.
  bool store(uint64_t& word, uint64_t value) const {
    const uint64_t page_size = getauxval(AT_PAGESZ);
    const uint64_t page = address_of(&word) / page_size * page_size;
    const int protection = protection_of(address_of(&word), page_size);
    const bool is_locked = (protection & PROT_WRITE) == 0;
    // NOLINTNEXTLINE(clang-analyzer-security.MmapWriteExec): old linkers put symbols on a page that others execute
    if (is_locked && mprotect(reinterpret_cast<void*>(page), page_size, protection | PROT_WRITE) != 0) return false;
    __atomic_store_n(&word, value, __ATOMIC_RELEASE);
    if (is_locked) mprotect(reinterpret_cast<void*>(page), page_size, protection);
    return true;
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

  int protection_of(uint64_t address, uint64_t page_size) const {
    int protection = PROT_READ;
    for (const Elf64_Phdr* header = info_.dlpi_phdr; header != info_.dlpi_phdr + info_.dlpi_phnum; ++header) {
      const uint64_t start = bias() + header->p_vaddr;
      const uint64_t end = start + header->p_memsz;
      // The loader rounds both ends of the RELRO range down.
      const bool on_relro_page = address >= start / page_size * page_size && address < end / page_size * page_size;
      if (header->p_type == PT_GNU_RELRO && on_relro_page) return PROT_READ;
      if (header->p_type != PT_LOAD || address < start || address >= end) continue;
      if ((header->p_flags & PF_W) != 0) protection |= PROT_WRITE;
      if ((header->p_flags & PF_X) != 0) protection |= PROT_EXEC;
    }
    return protection;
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

}  // namespace

bool redirect_exports(const std::vector<void*>& definers, const std::vector<Redirect>& redirects) {
  bool succeeded = true;
  size_t already_loaded = 0;
  for_each_library([&](const Library& library) {
    ++already_loaded;
    if (std::none_of(definers.begin(), definers.end(), [&](void* handle) { return library.is(handle); })) return;
    for (const Redirect& redirect : redirects) {
      library.for_each_export(redirect.name, [&](Elf64_Sym& symbol) {
        if (library.bias() + symbol.st_value != address_of(redirect.from)) return;
        succeeded &= library.store(symbol.st_value, address_of(redirect.to) - library.bias());
      });
    }
  });
  // A library that another thread is still relocating must not have its GOT made read-only under it. Those that
  // come later bind to the new values by themselves.
  wait_for_loader();
  for_each_library([&](const Library& library) {
    if (already_loaded == 0) return;
    --already_loaded;
    if (library.is_ours()) return;
    library.for_each_slot([&](uint64_t& slot, const Elf64_Sym& symbol) {
      for (const Redirect& redirect : redirects) {
        if (slot != address_of(redirect.from) || View(redirect.name) != library.name_of(symbol)) continue;
        succeeded &= library.store(slot, address_of(redirect.to));
      }
    });
  });
  return succeeded;
}

bool replace_imports(void* library, std::initializer_list<Import> imports) {
  bool succeeded = true;
  for_each_library([&](const Library& candidate) {
    if (!candidate.is(library)) return;
    candidate.for_each_slot([&](uint64_t& slot, const Elf64_Sym& symbol) {
      for (const Import& import : imports) {
        if (View(import.name) != candidate.name_of(symbol)) continue;
        succeeded &= candidate.store(slot, address_of(import.replacement));
      }
    });
  });
  return succeeded;
}

}  // namespace segvcatch::patch
