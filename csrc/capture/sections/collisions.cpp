// A library reaches its own exported variables through its GOT, so the loader may bind them to another library's
// of the same name. If the sizes differ, one of the two writes where it should not. Only the process knows how the
// names were bound.
#include "capture/sections/sections.h"
#include "safe/soft_errors.h"
#include "unwind/modules.h"

namespace segvcatch::sections {
namespace {

constexpr size_t kMaxCollisions = 64;
constexpr uint64_t kMaxRelocations = 1 << 20;
constexpr uint64_t kMaxShownBytes = 512;

bool is_variable(const Elf64_Sym& symbol) {
  return ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT && symbol.st_shndx != SHN_UNDEF && symbol.st_size != 0;
}

bool write_if_collision(Json& json, const Module& module, const Elf64_Rela& relocation) {
  if (ELF64_R_TYPE(relocation.r_info) != arch::kGlobalData) return false;
  const uint64_t address = memory::get(module.bias + relocation.r_offset);
  const Module* owner = modules::find(address);
  Elf64_Sym own{};
  if (owner == nullptr || owner == &module || !module.symbol(ELF64_R_SYM(relocation.r_info), own) ||
      !is_variable(own)) {
    return false;
  }
  TextBuffer<1024> name;
  Elf64_Sym bound{};
  if (!memory::read_string(module.strings + own.st_name, name) || !owner->find_export(name.view(), bound) ||
      owner->bias + bound.st_value != address || bound.st_size == own.st_size) {
    return false;
  }
  json.object({}, [&] {
    json.string("symbol", name.view());
    json.address("address", address);
    json.address("module", module.start);
    json.number("size", static_cast<int64_t>(own.st_size));
    json.address("bound_to", owner->start);
    json.number("bound_size", static_cast<int64_t>(bound.st_size));
    const uint64_t end = (address + std::max(own.st_size, bound.st_size) + 7) / 8 * 8;
    write_memory(json, "memory", {address, std::min(end - address, kMaxShownBytes)});
  });
  return true;
}

}  // namespace

void write_symbol_collisions(Json& json, const Capture& capture) {
  const Deadline deadline = capture.budget.end.at_most(capture.budget.capture / 4);
  json.list("symbol_collisions", [&] {
    size_t found = 0;
    for (const Module& module : modules::all()) {
      if (deadline.passed()) return soft_errors::add("symbols", "time ran out in the search for colliding symbols");
      Elf64_Rela relocation{};
      for (uint64_t i = 0; i < std::min(module.relocations.size / sizeof relocation, kMaxRelocations); ++i) {
        if (!memory::read(module.relocations.address + i * sizeof relocation, relocation)) break;
        if (write_if_collision(json, module, relocation) && ++found == kMaxCollisions) {
          return soft_errors::add("symbols", "more colliding symbols are not listed");
        }
      }
    }
  });
}

}  // namespace segvcatch::sections
