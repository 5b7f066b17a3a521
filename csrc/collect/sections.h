// The parts of a dump. Each function reads what it needs and writes its own fields of the top-level object.
#pragma once

#include "collect/fault.h"
#include "collect/stack.h"
#include "dump/json.h"
#include "safe/elf_image.h"

namespace segvcatch::sections {

void write_crash_info(Json& json, const Fault& fault, const Stack& stack);
void write_system_info(Json& json);
void write_python(Json& json);
void write_process(Json& json);
void write_context(Json& json);
void write_modules(Json& json);
void write_memory_map(Json& json);
void write_threads(Json& json, const Stack& crashed, Deadline deadline);
void write_symbol_collisions(Json& json, Deadline deadline);

// `write_threads` notes the Python files that it meets.
void forget_sources();
void note_source(View path);
void write_sources(Json& json, Deadline deadline);

// Writes as much of `span` as can be read, scrubbed of secrets; nothing if none can.
void write_memory(Json& json, View key, Span span);
void write_masked(Json& json, View key, View text);
void write_thread_context(Json& json, uint64_t pthread);

}  // namespace segvcatch::sections
