// How the capture itself went.
#include "capture/sections/sections.h"
#include "safe/soft_errors.h"
#include "safe/target.h"

namespace segvcatch::sections {

void write_capture(Json& json, const Capture& capture) {
  json.object("capture", [&] {
    json.string("version", facts.version);
    if (target.is_own()) {
      json.string("collector", capture.in_collector ? "process" : "handler");
      json.string("hooks", facts.hooks);
    } else {
      json.string("source", target.is_core() ? "core" : "process");
    }
    json.string_if_any("memory_reader", memory::method_name());
    json.number("microseconds", clock::now() - capture.event.began);
  });
}

void write_soft_errors(Json& json) {
  json.list("soft_errors", [&] {
    for (const soft_errors::Entry& entry : soft_errors::entries) {
      json.object({}, [&] {
        json.string("stage", entry.stage);
        json.string("message", entry.message);
        if (entry.thread != 0) json.number("thread_id", entry.thread);
      });
    }
  });
}

}  // namespace segvcatch::sections
