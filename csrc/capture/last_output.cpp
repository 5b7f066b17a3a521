#include "capture/last_output.h"

#include <cstdio>

#include "dump/json.h"
#include "safe/facts.h"
#include "safe/files.h"
#include "safe/memory.h"
#include "unwind/modules.h"

namespace segvcatch::last_output {
namespace {

constexpr uint64_t kWord = sizeof(uint64_t);
constexpr size_t kMaxLines = 24;  // a failed assert on a GPU is followed by two copies of torch's message
// A watchdog may write its own records for a minute or more between an error and its abort.
constexpr Microseconds kOldest = 300 * kSecond;

Output output = {};
char raw[1 << 16];  // the stacks that follow a message can be far longer than it

bool is_text(View text) {
  for (; !text.empty(); text = skip(text, utf8_length(text))) {
    const bool is_control = static_cast<uint8_t>(text[0]) < ' ' && !contains("\n\t\r\x1b", first(text, 1));
    if (is_control || utf8_length(text) == 0) return false;
  }
  return true;
}

// The dump has these stacks already, and they would push the message out.
bool is_part_of_a_stack(View line, View previous) {
  // A reason can stand indented below its heading, as FLINT's does.
  const bool is_heading = ends_with(previous, ":") && !starts_with(previous, " ") && !contains(previous, "trace") &&
                          !contains(previous, "most recent");
  if (is_heading && starts_with(line, "   ") && !contains(line, "0x")) return false;
  constexpr const char* kStarts[] = {"   ",       "\t",        "  File \"",          "frame #",
                                     "Thread 0x", "Stack (mo", "Current thread",     "stack backtrace:",
                                     "  <no Py",  "  Binary",  "Extension modules:", "Python runtime state:"};
  const View number = first(line, line.find(": "));  // Rust's "  12: "
  return prefix_size(line, kStarts) > 0 ||
         (starts_with(line, " ") && number.find_first_not_of(" 0123456789") == View::npos);
}

// Moves the last lines that say something to the end of `raw`, in which `text` lies. A line is kept whole or not at
// all, since a secret is recognized by how it starts.
bool keep(View text, View source, Microseconds age = kUnknownAge) {
  char* const end = raw + sizeof raw;
  char* start = end;
  for (size_t lines = 0; !text.empty() && lines < kMaxLines;) {
    View line = skip(text, text.rfind('\n') + 1);
    text = first(text, text.size() - std::min(line.size() + 1, text.size()));
    if (ends_with(line, "\r")) line.remove_suffix(1);
    if (trim(line).empty() || is_part_of_a_stack(line, skip(text, text.rfind('\n') + 1))) continue;
    line = skip(line, line.rfind('\r') + 1);  // what a terminal would still show of a progress bar
    if (line.size() + 1 > kMaxBytes - (end - start) || !is_text(line)) break;
    if (contains(line, "-----END ")) break;  // of a private key, whose first line may be out of reach
    if (lines++ > 0) *--start = '\n';
    start -= line.size();
    std::memmove(start, line.data(), line.size());
  }
  if (start != end) output = {View(start, end - start), source, age};
  return start != end;
}

View without_first_line(View text) {
  take_until(text, '\n');
  return text;
}

// The end of the memory from `start` to `end`.
View read_tail(uint64_t start, uint64_t end) {
  const uint64_t size = end > start ? std::min<uint64_t>(end - start, sizeof raw) : 0;
  if (size == 0 || memory::read_some(end - size, raw, size) != size) return {};
  return size < end - start ? without_first_line(View(raw, size)) : View(raw, size);
}

View unflushed(uint64_t stream) {
  return read_tail(memory::get(stream + offsetof(FILE, _IO_write_base)),
                   memory::get(stream + offsetof(FILE, _IO_write_ptr)));
}

struct LogPosition {
  uint64_t offset;  // where the last write through descriptor 2 ended; 0 if that is no log
  bool appends;
};

// Python opens a data file with close-on-exec, and a deliberate dup2 clears it.
LogPosition find_log_position(const Event& crash) {
  uint64_t offset = 0;
  uint64_t flags = 0;
  files::for_each_field(files::ProcPath(crash.pid_in_proc, "fdinfo/2").c_str(), ':', [&](View name, View value) {
    if (name == "pos") offset = parse_number(value);
    if (name == "flags") flags = parse_number(value, 8);
  });
  return {(flags & O_CLOEXEC) == 0 ? offset : 0, (flags & O_APPEND) != 0};
}

// How much of `text`, which lies at `offset` in the log, may be from before this process.
size_t count_earlier_bytes(View text, uint64_t offset, const struct stat& status, LogPosition position) {
  const EarlierLog& earlier = facts.earlier_log;
  const auto size = static_cast<uint64_t>(status.st_size);
  if (status.st_dev == earlier.device && status.st_ino == earlier.inode) {
    const bool was_truncated = size < earlier.bytes;
    return was_truncated ? 0 : earlier.bytes - std::min(earlier.bytes, offset);
  }
  // The program has redirected stderr since. If it appends, only a line that has just been written is surely its own.
  if (!position.appends) return 0;
  constexpr Microseconds kTick = 10 * kMillisecond;  // by which a file's time may lag
  const bool has_written = position.offset == size && clock::from_timespec(status.st_mtim) + kTick >= earlier.time;
  return has_written ? first(text, text.find_last_not_of("\r\n")).rfind('\n') + 1 : text.size();
}

// Opens the file anew, so that no offset moves. Returns false if stderr is no file that can be read.
bool read_log(const Event& crash, View& text, Microseconds& age) {
  const files::ProcPath path(crash.pid_in_proc, "fd/2");
  struct stat status = {};
  if (!sys::stat(path.c_str(), status) || !S_ISREG(status.st_mode)) return false;
  const sys::File log(path.c_str(), O_RDONLY);
  const LogPosition position = find_log_position(crash);
  const uint64_t end = std::min<uint64_t>(position.offset, status.st_size);
  const uint64_t size = std::min<uint64_t>(end, sizeof raw);
  if (sys::call(SYS_pread64, log.fd(), raw, size, end - size) != static_cast<long>(size)) return false;
  text = View(raw, size);
  const View earlier = first(text, count_earlier_bytes(text, end - size, status, position));
  // What follows an unfinished progress bar is a line of its own.
  const View unfinished = skip(earlier, earlier.rfind('\n') + 1);
  const bool starts_within_line = earlier.empty() ? size < end : !unfinished.empty() && !contains(unfinished, "\r");
  text = skip(text, earlier.size());
  if (starts_within_line) text = without_first_line(text);
  const bool is_last_write = end == static_cast<uint64_t>(status.st_size);
  if (is_last_write) age = std::max<Microseconds>(crash.time - clock::from_timespec(status.st_mtim), 0);
  return true;
}

// faulthandler runs first, and writes after the reason.
View before_other_handlers(View text, const Fault& fault) {
  const size_t at = text.rfind(fault.signal == SIGABRT ? "Fatal Python error: Aborted" : "Fatal Python error: Illegal");
  return fault.relayed ? first(text, at) : text;
}

// The part of the stack that belongs to the function that called abort().
Span callers_frame(const Stack& stack) {
  const Module* libc = modules::find(facts.abort_code.address);
  for (size_t i = 0; i < stack.native().size(); ++i) {
    const NativeFrame& frame = stack.native()[i];
    if (modules::find(frame.instruction()) != libc) return {frame.sp, std::max(frame.caller_sp, frame.sp) - frame.sp};
  }
  return {};
}

// Before 2.37, glibc formats for an unbuffered stream in a FILE and a buffer on the stack. They lie too deep for
// abort() to overwrite, and say that the text went to stderr, as other text on the stack does not.
View last_formatted(Span frame) {
  constexpr uint32_t kFlags = 0xfbad8004;  // _IO_MAGIC | _IO_NO_READS | _IO_USER_LOCK
  constexpr uint64_t kTargetAt = sizeof(FILE) + kWord;
  constexpr uint64_t kSearchedBytes = 4096;  // for the frames of a logger, between its caller and fprintf
  for (uint64_t depth = BUFSIZ; frame.address != 0 && depth < BUFSIZ + kSearchedBytes; depth += kWord) {
    const uint64_t stream = frame.address - depth;
    if (memory::get<uint32_t>(stream) != kFlags) continue;
    if (memory::get(stream + kTargetAt) != facts.stderr_stream) continue;
    if (const View text = unflushed(stream); is_text(text)) return text;
  }
  return {};
}

bool has_stopped_itself(const Event& crash, const Fault& fault) {
  if (fault.was_sent()) return fault.signal == SIGABRT && fault.sender == crash.pid;
  return fault.signal == SIGILL || fault.signal == SIGTRAP;
}

}  // namespace

void load(const Event& crash, const Fault& fault, const Stack& stack) {
  output = {};
  if (!has_stopped_itself(crash, fault) || keep(unflushed(facts.stderr_stream), "stderr_buffer")) return;
  View text;
  Microseconds age = kUnknownAge;
  bool has_log = false;
  files::access.attempt([&] { has_log = read_log(crash, text, age); });
  if (has_log) {
    if (age < kOldest && keep(before_other_handlers(text, fault), "stderr", age)) return;
  } else if (keep(last_formatted(callers_frame(stack)), "stack")) {
    return;
  }
  keep(unflushed(facts.stdout_stream), "stdout_buffer");
}

const Output& get() { return output; }

}  // namespace segvcatch::last_output
