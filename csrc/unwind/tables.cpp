#include "unwind/tables.h"

#include <dlfcn.h>

#include "_libs/libunwind_api.h"  // the build's copy of unwind/libunwind_api.h
#include "arm/patch.h"
#include "safe/memory.h"
#include "unwind/jit.h"
#include "unwind/modules.h"

namespace segvcatch::tables {
namespace {

struct Library {
  unw_addr_space_t space;
  unw_init_remote_fn init_remote;
  unw_step_fn step;
  unw_get_reg_fn get_reg;
  unw_dwarf_search_unwind_table_fn search_table;
} library;

// What the accessors read, and what they saw.
struct Attempt {
  Registers registers;
  bool found_table;
  uint64_t last_read;
};

// What to look up, and where the answer goes.
struct Query {
  uint64_t instruction;
  unw_proc_info_t* info;
  int need_unwind_info;
  Attempt* attempt;

  // `entries` is a sorted table of a function's start and its description, each as 4 bytes of offset from `base`.
  int search(uint64_t base, Span entries) const {
    unw_dyn_info_t table{};
    table.start_ip = instruction;
    table.end_ip = instruction + 1;
    table.format = UNW_INFO_FORMAT_REMOTE_TABLE;
    table.segbase = base;
    table.table_len = entries.size;
    table.table_data = entries.address;
    return library.search_table(library.space, instruction, &table, info, need_unwind_info, attempt);
  }
};

int search_module(const Query& query, const Module& module) {
  // Version 1, then the encodings that every linker uses: a 4-byte pointer, a 4-byte count, and the table.
  constexpr uint32_t kUsualHeader = 0x3b031b01;
  constexpr uint64_t kCountAt = 8;
  constexpr uint64_t kEntriesAt = 12;
  const uint64_t header = module.eh_frame_hdr.address;
  if (memory::get<uint32_t>(header) != kUsualHeader) return -UNW_ENOINFO;
  return query.search(header, {header + kEntriesAt, memory::get<uint32_t>(header + kCountAt)});
}

// Generated code has descriptions but no table, so each is offered in turn as a table of one that always matches.
int search_descriptions(const Query& query, Span eh_frame) {
  static constexpr int32_t kOnlyEntry[] = {INT32_MIN, 0};
  constexpr int kMaxRecords = 1 << 16;
  const Span table = {memory::address_of(kOnlyEntry), 1};
  Query probe = query;
  probe.need_unwind_info = 0;  // libunwind would not free that of a function which turns out to be another
  struct {
    uint32_t length, common_part;
  } record{};
  uint64_t at = eh_frame.address;
  for (int i = 0; i < kMaxRecords && at - eh_frame.address < eh_frame.size && memory::read(at, record); ++i) {
    if (record.length == 0) break;
    if (record.common_part != 0 && probe.search(at, table) == 0) return query.search(at, table);
    at += sizeof record.length + record.length;
  }
  return -UNW_ENOINFO;
}

int search(uint64_t instruction, unw_proc_info_t* info, int need_unwind_info, Attempt& attempt) {
  const Query query = {instruction, info, need_unwind_info, &attempt};
  const Module* module = modules::find(instruction);
  const int result =
      module != nullptr ? search_module(query, *module) : search_descriptions(query, jit::eh_frame_for(instruction));
  attempt.found_table = result == 0;
  return result;
}

unw_accessors_t accessors() {
  unw_accessors_t all{};
  all.find_proc_info = [](unw_addr_space_t, unw_word_t pc, unw_proc_info_t* info, int need_unwind_info, void* attempt) {
    return search(pc, info, need_unwind_info, *static_cast<Attempt*>(attempt));
  };
  all.put_unwind_info = [](unw_addr_space_t, unw_proc_info_t*, void*) {};
  all.get_dyn_info_list_addr = [](unw_addr_space_t, unw_word_t*, void*) -> int { return -UNW_ENOINFO; };
  all.access_mem = [](unw_addr_space_t, unw_word_t address, unw_word_t* value, int write, void* attempt) {
    static_cast<Attempt*>(attempt)->last_read = address;
    return write == 0 && memory::read(address, *value) ? 0 : -UNW_EINVAL;
  };
  all.access_reg = [](unw_addr_space_t, int number, unw_word_t* value, int write, void* attempt) -> int {
    if (write != 0 || number < 0 || number >= arch::kRegisterCount) return -UNW_EBADREG;
    *value = static_cast<Attempt*>(attempt)->registers.values[number];
    return 0;
  };
  all.access_fpreg = [](unw_addr_space_t, int, void*, int, void*) -> int { return -UNW_EBADREG; };
  return all;
}

// libunwind takes mutexes, blocks signals around them, and opens a pipe for its local API. One thread uses our
// copy at a time and never through that API, so these calls are cut out. That keeps locks off the crash path, even
// after a collector was killed while it held one, and saves four system calls a frame.
bool cut_out_locks(void* handle) {
  static int (*const succeed)() = [] { return 0; };
  static int (*const fail)() = [] { return -1; };
  const auto stand_in = [](const char* name, auto* function) {
    return patch::Import{name, reinterpret_cast<void*>(function)};
  };
  return patch::replace_imports(handle,
                                {stand_in("pthread_mutex_lock", succeed), stand_in("pthread_mutex_unlock", succeed),
                                 stand_in("sigprocmask", succeed), stand_in("pipe2", fail)});
}

template <typename Function>
bool resolve(void* handle, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(handle, TextBuffer<64>(arch::kLibunwindPrefix).add(name).c_str()));
  return function != nullptr;
}

}  // namespace

std::string load(const std::vector<std::string>& paths) {
  if (available()) return {};
  void* handle = nullptr;
  for (const std::string& path : paths) {
    handle = dlopen(path.c_str(), RTLD_LOCAL | RTLD_NOW);
    if (handle == nullptr) return dlerror();
  }
  unw_create_addr_space_fn create = nullptr;
  if (handle == nullptr || !resolve(handle, "create_addr_space", create) ||
      !resolve(handle, "init_remote", library.init_remote) || !resolve(handle, "step", library.step) ||
      !resolve(handle, "get_reg", library.get_reg) ||
      !resolve(handle, "dwarf_search_unwind_table", library.search_table)) {
    return "it lacks a function of the remote API";
  }
  unw_accessors_t ours = accessors();
  library.space = create(&ours, 0);
  if (!available()) return "it could not create an address space";
  // libunwind maps its pools on its first cursor. That is better done now, unless it would also open its pipe.
  Attempt attempt{};
  unw_cursor_t cursor;
  if (cut_out_locks(handle)) library.init_remote(&cursor, library.space, &attempt);
  return {};
}

bool available() { return library.space != nullptr; }

Outcome step(Registers& registers, uint64_t instruction, SavedAt* saved_at) {
  if (!available()) return Outcome::kNoTable;
  // A new cursor for every frame lets the caller mix tables with guesses. libunwind takes a first frame's PC as
  // it stands, so it gets the instruction and not the return address.
  Attempt attempt{registers, false, 0};
  attempt.registers.values[arch::kPc] = instruction;
  unw_cursor_t cursor;
  const int result = library.init_remote(&cursor, library.space, &attempt) < 0 ? -1 : library.step(&cursor);
  if (!attempt.found_table) return Outcome::kNoTable;  // whatever libunwind did then was a guess of its own
  if (result < 0) return Outcome::kFailed;

  const uint64_t last_read = attempt.last_read;
  Registers caller = registers;
  if (library.get_reg(&cursor, arch::kSp, &caller.values[arch::kSp]) < 0) return Outcome::kFailed;
  if (result == 0) {
    // A return address that the table calls undefined ends a thread. A zero read from the stack is damage.
    return last_read >= registers.sp() && last_read < caller.sp() ? Outcome::kFailed : Outcome::kOutermost;
  }
  if (library.get_reg(&cursor, arch::kReturnAddress, &caller.values[arch::kPc]) < 0) return Outcome::kFailed;
  caller.values[arch::kPc] = arch::strip_signature(caller.pc());
  for (const int number : arch::kCalleeSaved) {
    attempt.last_read = 0;
    library.get_reg(&cursor, number, &caller.values[number]);
    if (saved_at != nullptr) (*saved_at)[number] = attempt.last_read;
  }
  if (saved_at != nullptr) (*saved_at)[arch::kReturnAddress] = last_read;  // a step ends by reading it
  registers = caller;
  return Outcome::kStepped;
}

bool covers(uint64_t instruction) {
  Attempt attempt{};
  unw_proc_info_t info{};
  return available() && search(instruction, &info, 0, attempt) == 0;
}

}  // namespace segvcatch::tables
