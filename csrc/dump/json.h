// Writes a JSON object into a buffer, and passes that on when it is full. It may be used in a signal handler.
//
// Every value takes a key first, which is ignored inside a list. Whatever bytes a string holds, the output is
// valid JSON in valid UTF-8: a byte that is not UTF-8 becomes \udc80 to \udcff, as in Python's os.fsdecode.
#pragma once

#include "safe/clock.h"
#include "safe/text.h"

namespace segvcatch {

// The length of the UTF-8 character that starts `text`, or 0 if none does.
size_t utf8_length(View text);

struct Buffer {
  char* data;
  size_t size;
};

class Json {
 public:
  using Write = long(void* destination, View bytes);  // returns 0 or -errno

  // Opens the top-level object.
  void start(Buffer buffer, Write* write, void* destination);
  // Closes what is open and writes the rest. Returns 0, or the -errno of the first write that failed.
  long finish();
  void clear();

  // For a second destination: `rewind` goes back to the mark and returns true, if the buffer still holds all before it.
  void mark();
  bool rewind();

  bool has_failed() const { return error_ != 0; }
  size_t bytes() const { return written_ + size_; }

  template <typename Fill>
  void object(View key, Fill fill) {
    nest(key, '{', fill);
  }
  template <typename Fill>
  void list(View key, Fill fill) {
    nest(key, '[', fill);
  }

  void string(View key, View value);
  void string_or_null(View key, View value);  // null if empty
  void string_if_any(View key, View value);   // nothing if empty
  void number(View key, int64_t value);
  void real(View key, double value);  // a string if it is not finite
  void boolean(View key, bool value);
  void flag(View key, bool value);  // nothing if false
  void null(View key);
  void address(View key, uint64_t value);
  void time(View key, Microseconds value);

  // Every piece but the last must be a multiple of three bytes long.
  void begin_base64(View key);
  void add_base64(View bytes);
  void end_base64();

  // After a step was abandoned, these close what it left open.
  size_t depth() const { return depth_; }
  void close_to(size_t depth);

 private:
  static constexpr size_t kMaxDepth = 16;

  template <typename Fill>
  void nest(View key, char bracket, Fill fill) {
    const size_t outer = depth_;
    open(key, bracket);
    fill();
    close_to(outer);
  }

  void open(View key, char bracket);
  void begin_value(View key);
  void put(View text);
  void put_quoted(View text);
  void flush();

  // No initializers: see Pool.
  Buffer buffer_;
  Write* write_;
  void* destination_;
  long error_;
  bool needs_comma_;
  size_t depth_;
  char closers_[kMaxDepth];
  size_t size_;
  size_t written_;
  size_t mark_;  // 0 if there is none
};

}  // namespace segvcatch
