#include "unwind/modules.h"

#include <link.h>
#include <sys/auxv.h>

#include "safe/maps.h"
#include "safe/memory.h"
#include "safe/soft_errors.h"
#include "safe/sys.h"
#include "safe/target.h"

namespace segvcatch::modules {
namespace {

Modules loaded;

template <typename Visit>
void for_each_loader_entry(uint64_t loader_state, Visit visit) {
  constexpr size_t kMaxEntries = 8192;
  link_map entry{};
  uint64_t next = memory::get(loader_state + offsetof(r_debug, r_map));
  for (size_t order = 1; order <= kMaxEntries && memory::read(next, entry); ++order) {
    visit(entry, order);
    next = memory::address_of(entry.l_next);
  }
}

// With no /proc, the segments of the loader's modules are all that is known of the memory map.
void map_segments_of(const link_map& entry, size_t order) {
  constexpr uint64_t kPage = 4096;
  const bool is_program = order == 1;
  ElfImage image{};
  if (!image.parse(is_program ? getauxval(AT_PHDR) & ~(kPage - 1) : entry.l_addr)) return;
  Path path;
  memory::read_string(is_program ? getauxval(AT_EXECFN) : memory::address_of(entry.l_name), path);
  const View name = image.start == getauxval(AT_SYSINFO_EHDR) ? "[vdso]" : path.view();
  Elf64_Phdr header{};
  for (size_t i = 0; image.segment(i, header); ++i) {
    if (header.p_type != PT_LOAD) continue;
    const uint64_t start = image.bias + header.p_vaddr;
    const char writable = (header.p_flags & PF_W) != 0 ? 'w' : '-';
    const char executable = (header.p_flags & PF_X) != 0 ? 'x' : '-';
    maps::add({start, start + header.p_memsz, header.p_offset, 0, name, {'r', writable, executable, 'p'}, false});
  }
}

// Only files that are mapped as code are looked into: touching a mapped data set could wait on its disk.
void add_module_of(const Mapping& code) {
  constexpr int kMaxNeighbours = 64;
  const auto same_file = [&](const Mapping& other) { return other.inode == code.inode && other.path == code.path; };
  const uint64_t floor = loaded.empty() ? 0 : loaded.end()[-1].end;
  Module module{};
  const Mapping* lowest = &code;
  bool parsed = false;
  for (const Mapping* at = &code; !parsed && &code - at < kMaxNeighbours && at->start >= floor; --at) {
    if (same_file(*at)) {
      lowest = at;
      parsed = at->offset == 0 && module.parse(at->start) && module.maps_code(code.start, code.offset);
    }
    if (at == maps::all().begin()) break;
  }
  if (!parsed) {
    if (!contains(file_name(code.path), ".so")) return;  // generated code in a file
    module = {};
    module.start = module.bias = lowest->start;
    for (const Mapping* at = &code; at != maps::all().end() && same_file(*at); ++at) module.end = at->end;
    module.damaged = true;
  }
  module.path = code.path;
  module.inode = code.inode;
  module.deleted = code.deleted;
  if (loaded.add(module) == nullptr) soft_errors::add("modules", "there are too many modules to list them all");
}

// The kernel leaves a hole between the segments of an old loader, and other libraries may be mapped there.
void end_last_module_before(const Mapping& code) {
  if (loaded.empty() || !contains(file_name(code.path), ".so")) return;
  Module& last = loaded.end()[-1];
  if (code.start >= last.end || code.path == last.path) return;
  const Mapping* own = &code;
  while (own != maps::all().begin() && own->path != last.path) --own;
  if (own->path == last.path) last.end = std::min(last.end, own->end);
}

}  // namespace

void load(uint64_t loader_state) {
  loaded.clear();
  if (maps::all().empty() && target.is_own()) for_each_loader_entry(loader_state, map_segments_of);
  for (const Mapping& mapping : maps::all()) {
    const bool is_named = !mapping.path.empty() && (mapping.path[0] != '[' || mapping.path == "[vdso]");
    if (mapping.executable()) end_last_module_before(mapping);
    const bool is_new = loaded.empty() || mapping.start >= loaded.end()[-1].end;
    if (mapping.executable() && is_named && is_new && !mapping.is_device()) add_module_of(mapping);
  }
  for_each_loader_entry(loader_state, [](const link_map& entry, size_t order) {
    Module* module = find_range(loaded, memory::address_of(entry.l_ld));
    if (module == nullptr || module->load_order != 0) return;
    module->load_order = order;
    module->damaged |= module->seems_unrelocated || module->dynamic.address != memory::address_of(entry.l_ld);
  });
}

void examine_files(Microseconds armed_time) {
  for (Module& module : loaded) {
    if (!starts_with(module.path, "/") || starts_with(module.path, "/memfd:")) continue;
    clock::beat();
    struct stat status = {};
    const bool exists = sys::stat(MappedPath(module.path).c_str(), status);
    if (module.deleted) {
      module.change = exists ? FileChange::kReplaced : FileChange::kDeleted;
    } else if (exists) {
      module.file_size = status.st_size;
      module.file_time = clock::from_timespec(status.st_mtim);
      // The kernel stamps files with a clock that may lag by a tick.
      const bool is_newer = clock::from_timespec(status.st_ctim) + 10 * kMillisecond > armed_time;
      if (module.damaged && is_newer) module.change = FileChange::kOverwritten;
    }
  }
}

bool find_loaded(uint64_t loader_state, View name, ElfImage& image) {
  bool is_found = false;
  for_each_loader_entry(loader_state, [&](const link_map& entry, size_t /*order*/) {
    Path path;
    is_found = is_found || (memory::read_string(memory::address_of(entry.l_name), path) &&
                            file_name(path.view()) == name && image.parse(entry.l_addr));
  });
  return is_found;
}

const Modules& all() { return loaded; }

const Module* find(uint64_t address) { return find_range(loaded, address); }

}  // namespace segvcatch::modules
