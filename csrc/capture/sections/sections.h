// The parts of a dump. Each function reads what it needs and writes its own fields of the top-level object.
#pragma once

#include "capture/capture.h"

namespace segvcatch::sections {

void write_event(Json& json, const Capture& capture);  // before the context, which may be an exception's
void write_crash_info(Json& json, const Capture& capture);
void write_hunt(Json& json, const Capture& capture);
void write_system_info(Json& json, const Capture& capture);
void write_python(Json& json, const Capture& capture);
void write_process(Json& json, const Capture& capture);
void write_context(Json& json, const Capture& capture);
void write_job(Json& json, const Capture& capture);
void write_progress(Json& json, const Capture& capture);
void write_watch(Json& json, const Capture& capture);
void write_running_threads(Json& json, const Capture& capture);
void write_modules(Json& json, const Capture& capture);
void write_memory_map(Json& json, const Capture& capture);
void write_threads(Json& json, const Capture& capture);  // also lists the workspace's sources
void write_symbol_collisions(Json& json, const Capture& capture);
void write_sources(Json& json, const Capture& capture);
void write_capture(Json& json, const Capture& capture);
void write_soft_errors(Json& json);

// What several sections share.

// Writes as much of `span` as can be read, scrubbed of secrets; nothing if none can.
void write_memory(Json& json, View key, Span span);
void write_masked(Json& json, View key, View text);
void write_masked_if_any(Json& json, View key, View text);
void write_block(Json& json, const Capture& capture);       // within crash_info
void write_open_files(Json& json, const Capture& capture);  // within process
void write_sender(Json& json, const Event& event, pid_t sender, uid_t uid);
void write_lineage(Json& json, const Capture& capture);
void write_thread_context(Json& json, uint64_t pthread);
void write_inherited_keys(Json& json, uint64_t pthread);

}  // namespace segvcatch::sections
