#include <sys/vfs.h>

#include "capture/abort_message.h"
#include "capture/last_output.h"
#include "capture/sections/sections.h"
#include "safe/files.h"
#include "safe/maps.h"
#include "safe/signals.h"
#include "safe/target.h"

namespace segvcatch::sections {
namespace {

constexpr uint64_t kCodeBytes = 32;     // two of the longest instructions
constexpr uint64_t kPointeeBytes = 64;  // an object's header and first fields

void write_abort_message(Json& json, const Event& crash, int signal) {
  const AbortMessage words(crash, signal);
  json.string_or_null("assertion", words.is_guess ? View() : words.message.view());
  if (!words.is_from_exception) return;
  json.object("exception", [&] {
    json.string("symbol", words.exception_symbol.view());
    json.string_if_any("message", words.message.view());
    json.flag("message_is_guess", words.is_guess);
  });
}

void write_last_output(Json& json) {
  const last_output::Output& output = last_output::get();
  if (output.text.empty()) return;
  write_masked(json, "last_output", output.text);
  json.string("last_output_source", output.source);
  if (output.age != last_output::kUnknownAge) json.number("last_output_age_ms", output.age / kMillisecond);
}

void write_code(Json& json, const Fault& fault, const Stack& stack) {
  const uint64_t pc = fault.registers.pc();
  const Mapping* mapping = maps::find(pc);
  if (mapping != nullptr && mapping->executable()) {
    const uint64_t start = std::max(mapping->start, pc - kCodeBytes);
    write_memory(json, "code", {start, pc - start + kCodeBytes});
  }
  if (stack.native().size() > 1 && stack.native()[1].trust == Trust::kReturnAddress) {
    write_memory(json, "caller_code", {stack.native()[1].pc - kCodeBytes, kCodeBytes});
  }
}

void write_pointees(Json& json, const Registers& registers) {
  json.list("pointees", [&] {
    for (int i = 0; i < arch::kRegisterCount; ++i) {
      const uint64_t address = registers.values[i];
      char byte = 0;
      if (i == arch::kSp || maps::is_executable(address) || !memory::read(address, byte)) continue;
      json.object({}, [&] {
        json.string("register", arch::kRegisterNames[i]);
        write_memory(json, "memory", {address, kPointeeBytes});
        TextBuffer<256> type;
        if (!cpython::add_type_name(cpython::type_of(address), type)) return;
        json.string("python_type", type.view());
        json.number("reference_count", cpython::reference_count(address));
      });
    }
  });
}

// A name by which the mapped file can still be reached, even if it was deleted.
bool find_mapped_file(const Event& crash, const Mapping& mapping, Text& path, struct stat& status) {
  const auto leads_there = [&] { return sys::stat(path.c_str(), status) && (status.st_ino == mapping.inode); };
  // On an overlay file system the two inode numbers may differ.
  if (!mapping.deleted && sys::stat(path.add(mapping.path).c_str(), status)) return true;
  path.clear();
  path.add(files::ProcPath(crash.pid_in_proc, "map_files/").view())
      .digits(mapping.start, 16)
      .add('-')
      .digits(mapping.end, 16);
  if (sys::stat(path.c_str(), status)) return true;  // only the privileged may
  const files::ProcPath folder(crash.pid_in_proc, "fd/");
  bool found = false;
  files::for_each_numbered_entry(folder.c_str(), [&](int fd) {
    if (found) return;
    path.clear();
    path.add(folder.view()).number(fd);
    found = leads_there() && S_ISREG(status.st_mode);
  });
  return found;
}

void write_file_state(Json& json, const Event& crash, const Mapping& mapping) {
  Path path;
  struct stat status = {};
  if (find_mapped_file(crash, mapping, path, status)) {
    json.number("size", status.st_size);
  } else {
    path.clear();
    path.add(first(mapping.path, mapping.path.rfind('/')));
  }
  struct statfs system = {};
  if (sys::call(SYS_statfs, path.c_str(), &system) != 0 || system.f_blocks == 0) return;
  json.number("filesystem_bytes", static_cast<int64_t>(system.f_blocks * system.f_bsize));
  json.number("filesystem_free_bytes", static_cast<int64_t>(system.f_bavail * system.f_bsize));
}

void write_file(Json& json, const Event& crash, uint64_t address) {
  const Mapping* mapping = maps::find(address);
  if (mapping == nullptr || !mapping->has_file() || mapping->is_device()) return;
  json.object("file", [&] {
    json.string("path", mapping->path);
    json.number("offset", static_cast<int64_t>(mapping->offset + address - mapping->start));
    json.flag("deleted", mapping->deleted);
    files::access.attempt([&] { write_file_state(json, crash, *mapping); });
  });
}

// The format requires these fields of every dump.
void write_no_crash(Json& json) {
  json.string("type", "");
  for (const char* key : {"address", "crashing_thread", "assertion"}) json.null(key);
}

}  // namespace

void write_crash_info(Json& json, const Capture& capture) {
  const Event& crash = capture.event;
  const Fault& fault = capture.workspace.fault;
  constexpr const char* kAccessNames[] = {"", "read", "write", "execute"};
  json.object("crash_info", [&] {
    if (!crash.is_crash()) return write_no_crash(json);
    TextBuffer<64> type;
    fault.add_type(type);
    json.string("type", type.view());
    fault.was_sent() ? json.null("address") : json.address("address", fault.address);
    json.number("crashing_thread", crash.thread);
    write_abort_message(json, crash, fault.signal);
    write_last_output(json);
    if (crash.delivery.error_number != 0) json.number("error_number", crash.delivery.error_number);
    json.number("signal_number", fault.signal);
    json.number("signal_code", fault.code);
    json.string_if_any("access", kAccessNames[static_cast<size_t>(fault.access)]);
    if (fault.relayed) json.string("relayed_as", signals::name(crash.delivery.signal));
    write_block(json, capture);
    if (fault.was_sent()) return write_sender(json, crash, fault.sender, fault.sender_uid);
    if (fault.signal == SIGSYS) json.number("system_call", fault.system_call);
    write_code(json, fault, capture.workspace.event_stack);
    write_pointees(json, fault.registers);
    const bool is_access = fault.access != Access::kUnknown || (target.is_core() && fault.signal == SIGSEGV);
    if (is_access || fault.signal == SIGBUS) write_file(json, crash, fault.address);
  });
}

}  // namespace segvcatch::sections
