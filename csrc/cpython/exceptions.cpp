#include "cpython/exceptions.h"

#include "cpython/locals.h"

namespace segvcatch::cpython {

using memory::get;

bool is_exception(Object object) { return has_type_flag(object, layout.type.is_exception); }

// Each running generator has an entry of its own, which is empty unless it is handling one itself.
Object handled_exception(uint64_t thread_state) {
  constexpr int kMaxGenerators = 1024;
  uint64_t entry = get(thread_state + layout.thread.handled);
  for (int i = 0; i < kMaxGenerators && entry != 0; ++i, entry = get(entry + layout.handled.previous)) {
    if (const Object value = get(entry + layout.handled.value); is_exception(value)) return value;
  }
  return 0;
}

Raised raised_exception(uint64_t thread_state) {
  const Object value = get(thread_state + layout.thread.raised);
  const Object type = is_exception(value) || layout.thread.raised_type == 0
                          ? type_of(value)
                          : get(thread_state + layout.thread.raised_type);
  const bool is_class =
      has_type_flag(type, layout.type.is_type) && (get(type + layout.type.flags) & layout.type.is_exception) != 0;
  return {is_class ? type : 0, value};
}

Object held_exception(uint64_t thread_state) {
  constexpr size_t kFramesSearched = 16;
  Kept<Frame> frames;
  frames.clear();
  walk_frames(thread_state, Deadline::after(10 * kMillisecond), frames, kFramesSearched);
  for (size_t i = 0; i < frames.size(); ++i) {
    Locals locals;
    read_locals(frames[i], locals);
    for (const Local& local : locals) {
      if (is_exception(local.value) && has_type_named(get(local.value + layout.exception.traceback), "traceback"))
        return local.value;
    }
  }
  return 0;
}

Link earlier_exception(Object exception) {
  if (const Object cause = get(exception + layout.exception.cause); is_exception(cause)) return {cause, "cause"};
  const Object context = get(exception + layout.exception.context);
  const bool is_shown = is_exception(context) && get<char>(exception + layout.exception.hides_context) == 0;
  return {is_shown ? context : 0, "context"};
}

Object members_of(Object exception) {
  const bool is_group = layout.exception.members != 0 && base_named(type_of(exception), "BaseExceptionGroup") != 0;
  return is_group ? get(exception + layout.exception.members) : 0;
}

void add_exception_message(Object exception, Text& message) {
  constexpr int64_t kMaxArguments = 4;
  const Object arguments = is_exception(exception) ? get(exception + layout.exception.arguments) : exception;
  const bool is_tuple = has_type_flag(arguments, layout.type.is_tuple);
  for (int64_t i = 0; i < (is_tuple ? std::min(size_of(arguments), kMaxArguments) : 1); ++i) {
    const Object argument = is_tuple ? item_of(arguments, i) : arguments;
    int64_t number = 0;
    // Anything else may be the program's data, which a dump holds only on request.
    const bool is_number = read_int(argument, number);
    if (!is_number && !has_type_flag(argument, layout.type.is_str)) continue;
    message.add(message.size() > 0 ? ", " : "");
    is_number ? static_cast<void>(message.number(number)) : static_cast<void>(add_str(argument, message));
  }
}

Frame TracebackEntry::frame() const {
  const uint64_t data =
      layout.traceback.frame_data != 0 ? get(frame_object + layout.traceback.frame_data) : frame_object;
  return {data, get(data + layout.frame.code) & ~layout.reference_tag_bits, 0};
}

int64_t TracebackEntry::line() const {
  // Cython makes up frames that have a line and no instruction.
  const int stored = get<int>(address + layout.traceback.line);
  return stored > 0 ? stored : line_in(frame().code, instruction);
}

void walk_traceback(Object exception, Kept<TracebackEntry>& entries) {
  constexpr size_t kMaxEntries = 1 << 15;  // far above the usual limit on recursion
  uint64_t address = get(exception + layout.exception.traceback);
  for (size_t i = 0; i < kMaxEntries && has_type_named(address, "traceback"); ++i) {
    const TracebackEntry entry = {address, get(address + layout.traceback.frame),
                                  get<int>(address + layout.traceback.instruction)};
    if (get(entry.frame().code + layout.object.type) == runtime.code_type) entries.add(entry);
    address = get(address + layout.traceback.next);
  }
}

}  // namespace segvcatch::cpython
