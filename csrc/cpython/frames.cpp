#include "cpython/frames.h"

#include "cpython/line_table.h"

namespace segvcatch::cpython {
namespace {

using memory::get;

constexpr size_t kFramesBetweenClockReadings = 4096;

uint64_t previous_of(uint64_t frame) { return get(frame + layout.frame.previous); }
Object code_of(uint64_t frame) { return get(frame + layout.frame.code) & ~layout.reference_tag_bits; }

uint64_t cframe_of(uint64_t state) { return layout.thread.cframe != 0 ? get(state + layout.thread.cframe) : 0; }

uint64_t innermost_frame_at(uint64_t state) {
  return layout.thread.current_frame != 0 ? state + layout.thread.current_frame
                                          : cframe_of(state) + layout.cframe.current_frame;
}

bool is_shim(uint64_t frame) {
  return layout.anchor == kShimFrame && get<int8_t>(frame + layout.frame.owner) >= layout.frame.first_shim_owner;
}

// A frame that is still being set up, or one that only the interpreter uses. Tracebacks leave these out too.
bool is_incomplete(const Frame& frame) {
  return layout.code.first_traceable != 0 &&
         get<int8_t>(frame.address + layout.frame.owner) != layout.frame.generator_owner &&
         instruction_offset(frame) < int64_t{2} * get<int32_t>(frame.code + layout.code.first_traceable);
}

// A freed function can still be called. It has no globals, and the code of whatever last used its memory. The
// interpreter's own frames have no globals either.
bool is_corrupt(const Frame& frame) {
  return get(frame.code + layout.object.type) != runtime.code_type ||
         (get(frame.address + layout.frame.globals) == 0 && !is_incomplete(frame));
}

struct Chain {
  size_t length;
  View problem;
};

// Counts the frames up to the end, or up to the first that comes a second time (Brent's method).
Chain measure_chain(uint64_t innermost, Deadline deadline, size_t limit) {
  size_t length = 0;
  size_t cycle = 0;
  uint64_t mark = 0;
  uint64_t frame = innermost;
  for (; frame != 0 && frame != mark; frame = previous_of(frame), ++cycle) {
    if (length == limit) return {length, "there are too many Python frames"};
    if (++length % kFramesBetweenClockReadings == 0 && deadline.passed()) {
      return {length, "time ran out before the outermost Python frame"};
    }
    if ((length & (length - 1)) == 0) {
      mark = frame;
      cycle = 0;
    }
  }
  if (frame == 0) return {length, {}};
  uint64_t ahead = innermost;
  for (size_t i = 0; i < cycle; ++i) ahead = previous_of(ahead);
  size_t distinct = cycle;
  for (frame = innermost; frame != ahead && distinct < length; ++distinct) {
    frame = previous_of(frame);
    ahead = previous_of(ahead);
  }
  return {distinct, "the Python frames form a loop"};
}

uint64_t next_shim(uint64_t frame, size_t frames_left) {
  for (; frames_left > 0; --frames_left, frame = previous_of(frame)) {
    if (is_shim(frame)) return frame;
  }
  return 0;
}

}  // namespace

uint64_t bytecode_of(const Frame& frame) {
  if (layout.code.bytecode_object != 0) return get(frame.code + layout.code.bytecode_object) + layout.value.bytes_data;
  if (layout.code.thread_bytecodes == 0) return frame.code + layout.code.bytecode;
  // A free-threaded build gives each thread its own copy, in an array that starts with its length.
  const uint64_t index = get<uint32_t>(frame.address + layout.frame.thread_bytecode_index);
  return get(get(frame.code + layout.code.thread_bytecodes) + (index + 1) * sizeof(uint64_t));
}

int64_t instruction_offset(const Frame& frame) {
  const uint64_t field = frame.address + layout.frame.instruction;
  if (layout.frame.instruction_scale == 0) return static_cast<int64_t>(get(field) - bytecode_of(frame));
  return get<int32_t>(field) * static_cast<int64_t>(layout.frame.instruction_scale);
}

Frame caller_of(const Frame& frame) {
  constexpr int kMaxHiddenFrames = 4;
  uint64_t address = previous_of(frame.address);
  for (int i = 0; i < kMaxHiddenFrames && address != 0; ++i, address = previous_of(address)) {
    const Frame caller = {address, code_of(address), 0};
    if (!is_shim(address) && !is_incomplete(caller)) return caller;
  }
  return {};
}

uint64_t stack_base(const Frame& frame) {
  if (layout.frame.value_stack != 0) return get(frame.address + layout.frame.value_stack);
  const auto locals = static_cast<uint64_t>(size_of(get(frame.code + layout.code.local_names)));
  return frame.address + layout.frame.fast_locals + locals * sizeof(Object);
}

uint64_t saved_stack_end(const Frame& frame) {
  if (layout.frame.stack_top_pointer != 0) return get(frame.address + layout.frame.stack_top_pointer);
  const int32_t index =
      layout.frame.stack_top_index != 0 ? get<int32_t>(frame.address + layout.frame.stack_top_index) : -1;
  return index >= 0 ? frame.address + layout.frame.fast_locals + index * sizeof(Object) : 0;
}

uint64_t innermost_frame(uint64_t thread_state) { return get(innermost_frame_at(thread_state)); }

View walk_frames(uint64_t thread_state, Deadline deadline, Kept<Frame>& frames, size_t limit) {
  const uint64_t cframe = cframe_of(thread_state);
  uint64_t address = 0;
  if (!memory::read(innermost_frame_at(thread_state), address)) return "the innermost Python frame cannot be found";
  Chain chain = measure_chain(address, deadline, limit);
  uint64_t anchor = layout.anchor == kShimFrame ? next_shim(address, chain.length) : cframe;
  for (size_t left = chain.length; left > 0; --left, address = previous_of(address)) {
    if (left % kFramesBetweenClockReadings == 0) clock::beat();
    if (is_shim(address)) {
      anchor = next_shim(previous_of(address), left - 1);
      continue;
    }
    const Frame frame = {address, code_of(address), anchor};
    if (is_corrupt(frame)) {
      chain.problem = "a Python frame is corrupt, so frames are missing";
    } else if (!is_incomplete(frame)) {
      frames.add(frame);
    }
    const bool is_entry = layout.anchor == kCFramePerEntry && get<uint8_t>(address + layout.frame.is_entry) != 0;
    if (is_entry || layout.anchor == kCFrameEach) anchor = get(anchor + layout.cframe.previous);
  }
  return chain.problem;
}

int64_t line_in(Object code, int64_t offset) {
  const Object table = get(code + layout.code.line_table);
  if (!has_type_flag(table, layout.type.is_bytes)) return 0;
  const Span bytes = {table + layout.value.bytes_data, static_cast<uint64_t>(size_of(table))};
  return std::max<int64_t>(line_at(layout.line_table, bytes, get<int>(code + layout.code.first_line), offset), 0);
}

FrameText::FrameText(const Frame& frame) : first_line(get<int>(frame.code + layout.code.first_line)) {
  add_str(get(frame.code + layout.code.name), function);
  add_str(get(frame.code + layout.code.file), file);
  if (layout.code.qualified_name != 0) add_str(get(frame.code + layout.code.qualified_name), qualified_name);
  line = line_in(frame.code, instruction_offset(frame));
}

bool add_cached_line(View file, int64_t line, Text& text) {
  // An entry is (size, time, lines, path). Its time is None where linecache did not read the lines from a file.
  const Object entry = DictItems::of_dict(module_global("linecache", "cache")).find(file);
  return has_type_named(item_of(entry, 1), "NoneType") && add_str(item_of(item_of(entry, 2), line - 1), text);
}

}  // namespace segvcatch::cpython
