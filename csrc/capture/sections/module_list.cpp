#include "capture/sections/sections.h"
#include "safe/maps.h"
#include "safe/soft_errors.h"
#include "shared/limits.h"
#include "unwind/modules.h"

namespace segvcatch::sections {
namespace {

constexpr size_t kMapBytes = shared::limits::kMaxBytes / 16;  // enough for all mappings, unless their paths are long

void write_identity(Json& json, const Module& module) {
  TextBuffer<2 * sizeof module.build_id + 1> id;
  for (size_t i = 0; i < module.build_id_size; ++i) id.digits(module.build_id[i], 16, 2);
  json.string_or_null("code_id", id.view());
  json.null("debug_id");
  uint32_t crc = 0;
  if (id.size() == 0 && module.content_id(crc)) json.string("content_id", id.digits(crc, 16, 8).view());
}

void write_module(Json& json, const Module& module) {
  constexpr const char* kChangeNames[] = {"", "deleted", "replaced", "overwritten"};
  json.address("base_addr", module.start);
  json.address("end_addr", module.end);
  json.string("filename", file_name(module.path));
  json.string("path", module.path);
  json.address("load_bias", module.bias);
  json.null("package");
  write_identity(json, module);
  TextBuffer<256> soname;
  if (module.soname != 0 && memory::read_string(module.soname, soname)) json.string("soname", soname.view());
  if (module.load_order != 0) json.number("load_order", static_cast<int64_t>(module.load_order));
  if (module.file_size != 0) {
    json.number("file_size", module.file_size);
    json.time("file_time", module.file_time);
  }
  json.string_if_any("file_change", kChangeNames[static_cast<size_t>(module.change)]);
}

// One entry stands for what may be tens of thousands of mappings.
void write_zone(Json& json, const hunt::Zone& zone) {
  json.address("start", zone.start);
  json.address("end", zone.start + zone.bytes);
  json.string("permissions", "rw-p");
  json.string("path", "[segvcatch hunt]");
}

}  // namespace

void write_modules(Json& json, const Capture& /*capture*/) {
  json.list("modules", [&] {
    for (const Module& module : modules::all()) json.object({}, [&] { write_module(json, module); });
  });
}

void write_memory_map(Json& json, const Capture& capture) {
  const size_t limit = json.bytes() + kMapBytes;
  json.list("memory_map", [&] {
    for (const Mapping& mapping : maps::all()) {
      if (json.bytes() > limit) return soft_errors::add("memory_map", "it is too large to list in full");
      if (const hunt::Zone* zone = capture.workspace.hunted.zone_of(mapping.start)) {
        if (mapping.start == zone->start) json.object({}, [&] { write_zone(json, *zone); });
        continue;
      }
      json.object({}, [&] {
        json.address("start", mapping.start);
        json.address("end", mapping.end);
        json.string("permissions", View(mapping.permissions, sizeof mapping.permissions));
        if (mapping.offset != 0) json.address("offset", mapping.offset);
        const Module* module = modules::find(mapping.start);
        if (module == nullptr || module->path != mapping.path) json.string_if_any("path", mapping.path);
        json.flag("deleted", mapping.deleted);
      });
    }
  });
}

}  // namespace segvcatch::sections
