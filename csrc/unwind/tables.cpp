#include "unwind/tables.h"

#include <dlfcn.h>

#include "_libs/libunwind_api.h"  // the build's copy of unwind/libunwind_api.h
#include "linker/patch.h"
#include "safe/memory.h"
#include "unwind/jit.h"
#include "unwind/modules.h"
#include "unwind/opcode_filter.h"

namespace segvcatch::tables {
namespace {

// In one step. libunwind reads a table a byte at a time, and an expression in one may loop for ever.
constexpr int kMaxReads = 1 << 20;
// A table of one entry that always matches, and an address for it that no program has.
constexpr uint64_t kOnlyEntry = uint32_t{1} << 31;  // INT32_MIN, then 0
constexpr uint64_t kOnlyEntryAt = uint64_t{0xa5} << 56;

struct Library {
  unw_addr_space_t space;
  unw_init_remote_fn init_remote;
  unw_step_fn step;
  unw_get_reg_fn get_reg;
  unw_get_save_loc_fn get_save_loc;
  unw_dwarf_search_unwind_table_fn search_table;
} library;

// What the accessors read, and what they saw.
struct Attempt {
  Registers registers;
  bool found_table;
  bool fell_back;  // libunwind could not follow the table, and went on with a guess of its own
  int reads;
  uint64_t last_read;
  OpcodeFilter common_instructions, function_instructions;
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
  constexpr int kMaxRecords = 1 << 16;
  const Span table = {kOnlyEntryAt, 1};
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
  if (attempt.found_table && need_unwind_info != 0 && info->unwind_info != nullptr) {
    const dwarf_cie_info_t& entry = *info->unwind_info;
    attempt.common_instructions = {entry.cie_instr_start, entry.cie_instr_end, entry.fde_encoding};
    attempt.function_instructions = {entry.fde_instr_start, entry.fde_instr_end, entry.fde_encoding};
  }
  return result;
}

bool read_word(uint64_t address, uint64_t& word, Attempt& attempt) {
  // Following a table takes no look at the code. Before the search, libunwind looks for a signal's return there, which
  // is the walker's job. After it, it looks for a PLT stub: the first of its guesses, which it reports as successes.
  if (address == attempt.registers.pc()) {
    attempt.fell_back = attempt.found_table;
    word = 0;
    return true;
  }
  if (address == kOnlyEntryAt) {
    word = kOnlyEntry;
    return true;
  }
  attempt.last_read = address;
  if ((attempt.found_table && ++attempt.reads > kMaxReads) || !memory::read(address, word)) return false;
  attempt.common_instructions.apply(address, word);
  attempt.function_instructions.apply(address, word);
  return true;
}

bool is_register(int number) { return number >= 0 && number < arch::kRegisterCount; }

unw_accessors_t accessors() {
  unw_accessors_t all{};
  all.find_proc_info = [](unw_addr_space_t, unw_word_t pc, unw_proc_info_t* info, int need_unwind_info, void* attempt) {
    return search(pc, info, need_unwind_info, *static_cast<Attempt*>(attempt));
  };
  all.put_unwind_info = [](unw_addr_space_t, unw_proc_info_t*, void*) {};
  all.get_dyn_info_list_addr = [](unw_addr_space_t, unw_word_t*, void*) -> int { return -UNW_ENOINFO; };
  all.access_mem = [](unw_addr_space_t, unw_word_t address, unw_word_t* value, int write, void* attempt) {
    return write == 0 && read_word(address, *value, *static_cast<Attempt*>(attempt)) ? 0 : -UNW_EINVAL;
  };
  all.access_reg = [](unw_addr_space_t, int number, unw_word_t* value, int write, void* attempt) -> int {
    if (write != 0 || !is_register(number)) return -UNW_EBADREG;
    *value = static_cast<Attempt*>(attempt)->registers.values[number];
    return 0;
  };
  all.access_fpreg = [](unw_addr_space_t, int, void*, int, void*) -> int { return -UNW_EBADREG; };
  // On aarch64, libunwind 1.8 calls this when it guesses, without a check for null.
  all.get_proc_name = [](unw_addr_space_t, unw_word_t, char*, size_t, unw_word_t*, void*) -> int {
    return -UNW_ENOINFO;
  };
  return all;
}

struct ReturnAddress {
  uint64_t value;  // 0 if there is none
  uint64_t saved_at;
};

// Of the step that `cursor` has just made.
ReturnAddress find_return_address(unw_cursor_t& cursor, const Attempt& attempt) {
  ReturnAddress found = {0, attempt.last_read};  // on x86_64 a step ends by reading it
  library.get_reg(&cursor, arch::kReturnAddress, &found.value);
  if (arch::kReturnAddress == arch::kPc) return found;
  unw_save_loc_t place{};
  library.get_save_loc(&cursor, arch::kReturnAddress, &place);
  found.saved_at = place.type == UNW_SLT_MEMORY ? place.u.addr : 0;
  if (found.value != 0) return found;
  // libunwind 1.8 forgets the value wherever the caller's x29 is zero, which it takes for the stack's end. But so it is
  // in a thread's first function, and may be in code that keeps no frame pointer.
  if (place.type == UNW_SLT_MEMORY) found.value = memory::get(place.u.addr);
  if (place.type == UNW_SLT_REG && is_register(place.u.regnum)) found.value = attempt.registers.values[place.u.regnum];
  return found;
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
      !resolve(handle, "get_reg", library.get_reg) || !resolve(handle, "get_save_loc", library.get_save_loc) ||
      !resolve(handle, "dwarf_search_unwind_table", library.search_table)) {
    return "it lacks a function of the remote API";
  }
  unw_accessors_t ours = accessors();
  library.space = create(&ours, 0);  // a new one caches nothing, so libraries may come and go between captures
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
  Attempt attempt{};
  attempt.registers = registers;
  attempt.registers.values[arch::kPc] = instruction;
  unw_cursor_t cursor;
  const int result = library.init_remote(&cursor, library.space, &attempt) < 0 ? -1 : library.step(&cursor);
  if (!attempt.found_table) return Outcome::kNoTable;  // whatever libunwind did then was a guess of its own
  if (result < 0 || attempt.fell_back) return Outcome::kFailed;

  const ReturnAddress return_address = find_return_address(cursor, attempt);
  Registers caller = registers;
  if (library.get_reg(&cursor, arch::kSp, &caller.values[arch::kSp]) < 0) return Outcome::kFailed;
  if (return_address.value == 0) {
    // A return address that the table calls undefined ends a thread. A zero read from the stack is damage.
    const bool is_on_stack = return_address.saved_at >= registers.sp() && return_address.saved_at < caller.sp();
    return result != 0 || is_on_stack ? Outcome::kFailed : Outcome::kOutermost;
  }
  for (const int number : arch::kCalleeSaved) {
    attempt.last_read = 0;
    library.get_reg(&cursor, number, &caller.values[number]);
    if (saved_at != nullptr) (*saved_at)[number] = attempt.last_read;
  }
  if (saved_at != nullptr) (*saved_at)[arch::kReturnAddress] = return_address.saved_at;
  caller.values[arch::kReturnAddress] = return_address.value;
  caller.values[arch::kPc] = arch::strip_signature(return_address.value);
  registers = caller;
  return Outcome::kStepped;
}

bool covers(uint64_t instruction) {
  Attempt attempt{};
  unw_proc_info_t info{};
  return available() && search(instruction, &info, 0, attempt) == 0;
}

}  // namespace segvcatch::tables
