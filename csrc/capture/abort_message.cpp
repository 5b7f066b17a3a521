#include "capture/abort_message.h"

#include <signal.h>

#include "dump/json.h"
#include "dump/secrets.h"
#include "safe/arch.h"
#include "safe/elf_image.h"
#include "safe/facts.h"
#include "safe/memory.h"

namespace segvcatch {
namespace {

using memory::get;

constexpr uint64_t kWord = sizeof(uint64_t);

// From the Itanium C++ ABI. A __cxa_exception ends with an _Unwind_Exception, and the thrown object follows it.
// Counted from the object, libstdc++ and libc++abi agree.
constexpr uint64_t kUnwindHeaderBytes = 32;
constexpr uint64_t kTypeBeforeObject = 112;

// The thrown object, if `header` is the address of a __cxa_exception.
uint64_t thrown_object(uint64_t header) {
  constexpr uint64_t kLibstdcxx = 0x474e5543432b2b00;  // "GNUCC++\0"
  constexpr uint64_t kLibcxxabi = 0x434c4e47432b2b00;  // "CLNGC++\0"
  if (header == 0 || header % 16 != 0) return 0;
  // libc++abi's header has two more words at its start.
  for (const auto& [vendor, size] : {std::pair{kLibstdcxx, 112}, std::pair{kLibcxxabi, 128}}) {
    const uint64_t object = header + size;
    const uint64_t kind = get(object - kUnwindHeaderBytes) ^ vendor;
    if (kind == 0) return object;
    // std::rethrow_exception throws a stand-in, which points to the object.
    if (kind == 1) return get(vendor == kLibstdcxx ? header : header + kWord);
  }
  return 0;
}

uint64_t search_for_exception(Span block) {
  for (uint64_t at = 0; at < block.size; at += kWord) {
    if (const uint64_t object = thrown_object(get(block.address + at))) return object;
  }
  return 0;
}

// Each copy of the C++ runtime keeps the exception that a thread is handling in a thread-local variable. Its
// place is known only to code that we may not call, so every block of the thread's storage is searched.
uint64_t find_thrown_object(uint64_t thread_pointer) {
  constexpr uint64_t kMaxBlocks = 1024;
  constexpr uint64_t kEntryBytes = 16;
  constexpr uint64_t kSearchedBytes = 2048;
  constexpr uint64_t kStaticBytes = 8192;
  const uint64_t vector = get(thread_pointer + arch::kTlsVectorOffset);
  for (uint64_t i = 1; i <= std::min(get(vector - kEntryBytes), kMaxBlocks); ++i) {
    const uint64_t block = get(vector + i * kEntryBytes) / kWord * kWord;
    if (const uint64_t object = search_for_exception({block, kSearchedBytes})) return object;
  }
  return search_for_exception({thread_pointer - kStaticBytes, 2 * kStaticBytes});
}

bool add_type_name(uint64_t type_info, Text& name) { return memory::read_string(get(type_info + kWord), name); }

// These two keep their message at the same place in every C++ library, and so do the classes that derive from one
// of them alone.
bool has_standard_message(uint64_t type_info) {
  constexpr int kMaxBases = 16;
  for (int i = 0; i < kMaxBases; ++i, type_info = get(type_info + 2 * kWord)) {
    TextBuffer<64> name;
    TextBuffer<64> kind;
    add_type_name(type_info, name);
    if (name.view() == "St13runtime_error" || name.view() == "St11logic_error") return true;
    add_type_name(get(get(type_info) - kWord), kind);
    if (!contains(kind.view(), "__si_class_type_info")) break;
  }
  return false;
}

bool looks_like_text(View text) {
  constexpr size_t kShortest = 4;
  const size_t size = text.size();
  for (View rest = first(text, 64); rest.size() > kShortest; rest = skip(rest, utf8_length(rest))) {
    if (utf8_length(rest) == 0 || (static_cast<uint8_t>(rest[0]) < ' ' && !contains("\n\t\r", first(rest, 1))))
      return false;
  }
  return size > 2 * kShortest;
}

// Returns whether the message is a guess.
bool add_message(uint64_t object, uint64_t type_info, View symbol, Text& message) {
  constexpr uint64_t kSearchedWords = 4;
  const bool is_string =
      symbol == "PKc" || symbol == "Pc" || symbol == "Ss" || starts_with(symbol, "NSt7__cxx1112basic_stringIc");
  if (is_string || has_standard_message(type_info)) {
    memory::read_string(get(is_string ? object : object + kWord), message);
    return false;
  }
  // what() is code. Most classes answer it from a string near their start, as c10::Error does.
  const bool is_class = symbol.size() > 1;
  for (uint64_t i = 1; is_class && i <= kSearchedWords; ++i) {
    if (memory::read_string(get(object + i * kWord), message) && looks_like_text(message.view())) return true;
    message.clear();
  }
  return false;
}

}  // namespace

AbortMessage::AbortMessage(const Event& crash, int signal) {
  if (signal != SIGABRT) return;
  TextBuffer<2048> raw;
  // glibc keeps its message after a 4-byte size.
  const uint64_t record = facts.abort_message_at != 0 ? get(facts.abort_message_at) : 0;
  if (record != 0) memory::read_string(record + sizeof(uint32_t), raw);
  const uint64_t object = raw.size() == 0 ? find_thrown_object(crash.thread_pointer) : 0;
  const uint64_t type_info = object != 0 ? get(object - kTypeBeforeObject) : 0;
  TextBuffer<1024> symbol;
  if (type_info != 0 && add_type_name(type_info, symbol)) {
    exception_symbol.add(skip(symbol.view(), starts_with(symbol.view(), "*") ? 1 : 0));  // marks a local type
    is_from_exception = true;
    is_guess = add_message(object, type_info, exception_symbol.view(), raw);
  }
  secrets::mask(trim(raw.view()), message);
}

}  // namespace segvcatch
