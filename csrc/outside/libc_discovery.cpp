#include <vector>

#include "outside/discovery.h"
#include "safe/facts.h"
#include "safe/maps.h"
#include "safe/memory.h"
#include "unwind/modules.h"

namespace segvcatch::outside {
namespace {

// The program may have its own copy of a library's variable, which is then the one in use.
std::vector<const Module*> modules_in_load_order() {
  std::vector<const Module*> ordered;
  for (const Module& module : modules::all()) ordered.push_back(&module);
  std::sort(ordered.begin(), ordered.end(),
            [](auto* a, auto* b) { return std::pair(a->load_order - 1, a) < std::pair(b->load_order - 1, b); });
  return ordered;
}

Span find_in(const Module& module, View name) {
  Elf64_Sym symbol{};
  return module.find_export(name, symbol) ? Span{module.bias + symbol.st_value, symbol.st_size} : Span{};
}

uint64_t find_loader_state() {
  for (const Module& module : modules::all()) {
    const View name = file_name(module.path);
    if (starts_with(name, "ld-") && contains(name, ".so")) return find_in(module, "_r_debug").address;
  }
  return 0;
}

}  // namespace

Span find_symbol(View name) {
  for (const Module* module : modules_in_load_order()) {
    if (const Span found = find_in(*module, name); found.address != 0) return found;
  }
  return {};
}

void discover_libc() {
  memory::open(true);
  maps::load();
  modules::load(0);
  facts.loader_state = find_loader_state();
  modules::load(facts.loader_state);
  facts.abort_message_at = find_symbol("__abort_msg").address;
  facts.abort_code = find_symbol("abort");
  facts.environ_at = find_symbol("__environ").address;
  facts.stack_top = memory::get(find_symbol("__libc_stack_end").address);
  facts.stdout_stream = memory::get(find_symbol("stdout").address);
  facts.stderr_stream = memory::get(find_symbol("stderr").address);
  maps::name(memory::get(find_symbol("__curbrk").address) - 1, "[heap]");  // a core does not say which that is
  if (TextBuffer<16> version; memory::read_string(find_symbol("__nptl_version").address, version))
    facts.libc_version = facts.text.keep(version.view());
}

}  // namespace segvcatch::outside
