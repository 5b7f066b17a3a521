#include "hunt/stacks.h"

#include "cpython/frames.h"
#include "hunt/depot.h"
#include "hunt/frame_rules.h"
#include "hunt/packages.h"
#include "hunt/pages.h"

// The linker defines these for each library.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], _end[];

namespace segvcatch::hunt::stacks {
namespace {

using cpython::layout;
using memory::address_of;
using memory::get;

// The frames of each language that are kept, and those that are read, to count what is left out.
struct Depth {
  size_t native, python, native_read, python_read;
};
// A call through torch's dispatcher and autograd takes about 60 native frames.
constexpr Depth kLong = {128, 64, 1 << 14, 1 << 14};
// The frames that give the kept Python ones their place come after them.
constexpr Depth kShort = {32, 16, 32, 24};
constexpr int kPositionFrames = 4;   // enough to see past a program's own wrappers of an allocation
constexpr size_t kWorkspaces = 256;  // for threads that record at the same moment
constexpr size_t kCodeGenerations = 1 << 16;
constexpr uint64_t kAddressMask = (uint64_t{1} << 48) - 1;  // aarch64 may keep a signature above

struct MergedFrame {
  uint64_t identity;  // the return address, or a hash of the code and the position in it
  uint64_t key;       // of the stack from here outwards
  const cpython::Frame* python;
  bool is_chosen;
};

// Too large for a small thread's stack.
struct Workspace {
  std::atomic<bool> is_taken;
  Depth depth;
  bool is_truncated;  // frames are left out that were not counted
  size_t omitted_native, merged_python;
  List<MergedFrame, kLong.native + kLong.python> frames;
  Kept<cpython::Frame> python;
  frame_rules::Recent recent_rules;
};

Workspace* workspaces;
void* (*thread_state)();
uint64_t evaluator_size;
std::atomic<uint32_t> code_generations[kCodeGenerations];
std::atomic<pid_t> only_python_thread;

std::atomic<uint32_t>& generation_of(uint64_t code) { return code_generations[mix(0, code) % kCodeGenerations]; }

Workspace* take_workspace() {
  for (size_t i = 0; i < kWorkspaces; ++i) {
    Workspace& work = workspaces[(thread_id() + i) % kWorkspaces];
    if (!work.is_taken.load(std::memory_order_relaxed) && !work.is_taken.exchange(true)) return &work;
  }
  return nullptr;
}

uint64_t readable_thread_state() {
  const pid_t only = only_python_thread;
  return thread_state != nullptr && (only == 0 || only == thread_id()) ? address_of(thread_state()) : 0;
}

// Adds the next Python frame.
void merge_python(Workspace& work) {
  const cpython::Frame& frame = work.python[work.merged_python++];
  const uint64_t code = mix(mix(0, frame.code), generation_of(frame.code).load(std::memory_order_relaxed));
  work.frames.add({mix(code, get<uint32_t>(frame.address + layout.frame.instruction)), 0, &frame, false});
}

struct Registers {
  uint64_t pc, sp, fp;
};

bool step(FrameRule rule, Registers& registers) {
  constexpr int64_t kWord = sizeof(uint64_t);
  if (rule.base == FrameRule::kUnknown || rule.base == FrameRule::kOutermost) return false;
  uint64_t cfa = (rule.base == FrameRule::kStackPointer ? registers.sp : registers.fp) + rule.cfa_offset * kWord;
  if (rule.base == FrameRule::kBelowFramePointer) {
    cfa = get(cfa);
    registers.fp = get(registers.fp);
  }
  if (cfa <= registers.sp) return false;
  if (rule.frame_pointer_at != 0) registers.fp = get(cfa + rule.frame_pointer_at * kWord);
  registers.pc = get(cfa + rule.return_address_at * kWord) & kAddressMask;
  registers.sp = cfa;
  return registers.pc != 0;
}

bool is_below(const cpython::Frame& frame, uint64_t sp) { return frame.anchor != 0 && frame.anchor < sp; }

void walk(Workspace& work, Registers registers) {
  const size_t python_count = std::min(work.python.size(), work.depth.python);
  size_t native_count = 0;
  bool has_caller = true;
  while (has_caller && native_count < work.depth.native_read) {
    const uint64_t pc = registers.pc;
    const FrameRule rule = frame_rules::find(pc, registers.sp, work.recent_rules);
    has_caller = step(rule, registers);
    if (pc >= address_of(__ehdr_start) && pc < address_of(_end)) continue;
    if (++native_count > work.depth.native) continue;
    if (layout.anchor == kByCounting) {
      if (work.merged_python < python_count && pc - cpython::runtime.evaluator < evaluator_size) merge_python(work);
    } else {
      while (work.merged_python < python_count && is_below(work.python[work.merged_python], registers.sp)) {
        merge_python(work);
      }
    }
    work.frames.add({pc, 0, nullptr, rule.is_chosen != 0});
  }
  work.omitted_native = native_count - std::min(native_count, work.depth.native);
  work.is_truncated |= has_caller;
  while (work.merged_python < python_count) merge_python(work);
}

// The text is copied now, since the code object may be gone by the time of a report.
__attribute__((noinline)) EntryId keep_place(const MergedFrame& frame) {
  if (const EntryId known = depot::find(frame.identity)) return known;
  const cpython::FrameText text(*frame.python);
  PlaceEntry place{};
  place.key = frame.identity;
  place.function = depot::keep_text(text.function.view());
  place.qualified_name = depot::keep_text(text.qualified_name.view());
  place.file = depot::keep_text(text.file.view());
  place.line = static_cast<int32_t>(text.line);
  place.first_line = text.first_line;
  return depot::add(place, sizeof place);
}

EntryId keep_frame(uint64_t key, EntryId caller, FrameEntry::Kind kind, uint64_t value, bool is_chosen) {
  FrameEntry entry{};
  entry.key = key;
  entry.caller = caller;
  entry.kind = kind;
  entry.value = value;
  entry.is_chosen = is_chosen || (caller != 0 && depot::at<FrameEntry>(caller).is_chosen != 0);
  return depot::add(entry, sizeof entry);
}

EntryId keep_frame(const MergedFrame& frame, EntryId caller) {
  if (frame.python == nullptr)
    return keep_frame(frame.key, caller, FrameEntry::kNative, frame.identity, frame.is_chosen);
  const EntryId place = keep_place(frame);
  if (place == 0) return 0;
  const bool is_chosen = is_in_chosen_package(depot::text_at(depot::at<PlaceEntry>(place).file));
  return keep_frame(frame.key, caller, FrameEntry::kPython, place, is_chosen);
}

// A stack that was seen before costs one look-up. The count of omitted frames goes innermost, so that the levels of a
// deep recursion share their frames.
EntryId keep(Workspace& work) {
  uint64_t key = 1;
  for (size_t i = work.frames.size(); i > 0; --i) work.frames[i - 1].key = key = mix(key, work.frames[i - 1].identity);
  EntryId id = 0;
  size_t unknown = 0;
  while (unknown < work.frames.size() && (id = depot::find(work.frames[unknown].key)) == 0) ++unknown;
  for (; unknown > 0; --unknown) {
    id = keep_frame(work.frames[unknown - 1], id);
    if (id == 0) return 0;
  }
  const uint64_t omitted_python = work.python.size() + work.python.omitted() - work.merged_python;
  const uint64_t omitted = work.is_truncated ? 0 : work.omitted_native | omitted_python << kOmittedBits;
  if (omitted == 0 && !work.is_truncated) return id;
  const EntryId known = depot::find(mix(key, omitted));
  return known != 0 ? known : keep_frame(mix(key, omitted), id, FrameEntry::kCut, omitted, false);
}

}  // namespace

bool start(const Python& python) {
  layout = python.layout;
  cpython::runtime = python.runtime;
  evaluator_size = python.evaluator_size;
  thread_state = python.thread_state;
  workspaces = reinterpret_cast<Workspace*>(pages::map_table(kWorkspaces * sizeof(Workspace)));
  return workspaces != nullptr;
}

__attribute__((noinline, flatten)) EntryId record(bool is_for_python) {
  Workspace* const work = take_workspace();
  if (work == nullptr) return 0;
  work->depth = (is_for_python || depot::is_mostly_full()) && !has_chosen_packages() ? kShort : kLong;
  work->merged_python = 0;
  work->frames.clear();
  work->python.clear();
  const uint64_t state = readable_thread_state();
  work->is_truncated =
      state != 0 && !cpython::walk_frames(state, {INT64_MAX}, work->python, work->depth.python_read).empty();
  // Asking for this function's frame address gives it a frame pointer, which points to the caller's.
  walk(*work, {address_of(__builtin_return_address(0)) & kAddressMask, address_of(__builtin_dwarf_cfa()),
               *static_cast<const uint64_t*>(__builtin_frame_address(0))});
  const EntryId id = keep(*work);
  work->is_taken.store(false, std::memory_order_release);
  return id;
}

uint64_t python_position() {
  Workspace* const work = take_workspace();  // which `stop_reading_other_threads` waits for
  if (work == nullptr) return 0;
  const uint64_t state = readable_thread_state();
  uint64_t frame = state != 0 ? cpython::innermost_frame(state) : 0;
  uint64_t position = 0;
  for (int i = 0; i < kPositionFrames && frame != 0; ++i, frame = get(frame + layout.frame.previous)) {
    position = mix(mix(position, get(frame + layout.frame.code)), get<uint32_t>(frame + layout.frame.instruction));
  }
  work->is_taken.store(false, std::memory_order_release);
  return position;
}

void forget_code(const void* code) { generation_of(address_of(code)).fetch_add(1, std::memory_order_relaxed); }

void stop_reading_other_threads() {
  only_python_thread = thread_id();
  const Deadline deadline = Deadline::after(kSecond);
  for (size_t i = 0; i < kWorkspaces; ++i) wait_until(deadline, [i] { return !workspaces[i].is_taken; });
}

void after_fork() {
  for (size_t i = 0; i < kWorkspaces; ++i) {
    if (workspaces[i].is_taken) std::memset(static_cast<void*>(&workspaces[i]), 0, sizeof(Workspace));
  }
  frame_rules::after_fork();
}

}  // namespace segvcatch::hunt::stacks
