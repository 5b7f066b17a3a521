// Feeds the capture's readers a process's memory that libFuzzer made up. ci/fuzz builds and runs it.
// The first byte chooses the reader; the rest becomes the memory.
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <string>

#include "cpython/line_table.h"
#include "cpython/locals.h"
#include "dump/json.h"
#include "dump/secrets.h"
#include "safe/maps.h"
#include "unwind/modules.h"
#include "unwind/walker.h"

namespace {

using namespace segvcatch;

constexpr uint64_t kArena = 0x200000000000;  // outside AddressSanitizer's own ranges
constexpr size_t kArenaBytes = 1 << 16;
constexpr size_t kInputBytes = 1 << 15;  // real type objects follow it
constexpr size_t kTypeBytes = 1024;

void check(bool condition) {
  if (!condition) abort();
}

uint64_t& word_at(uint64_t address) { return *reinterpret_cast<uint64_t*>(address); }

void fill_arena(View data) {
  static void* const arena = mmap(reinterpret_cast<void*>(kArena), kArenaBytes, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  memset(arena, 0, kArenaBytes);
  memcpy(arena, data.data(), std::min(data.size(), kInputBytes));
  maps::clear();
  check(memory::open(true) != memory::Method::kNone);
}

// Random bytes are never pointers. So a word whose top byte is 0xaa becomes one into the input, and one whose top
// byte is 0xbb a pointer to one of a few real types.
void make_python_heap() {
  using cpython::layout;
  layout = *segvcatch_python_layout();
  const std::pair<const char*, uint64_t> types[] = {
      {"type", layout.type.is_type},
      {"code", 0},
      {"str", layout.type.is_str},
      {"bytes", layout.type.is_bytes},
      {"int", layout.type.is_int},
      {"dict", layout.type.is_dict},
      {"tuple", layout.type.is_tuple},
      {"list", layout.type.is_list},
      {"float", 0},
      {"cell", 0},
      {"Thread", layout.type.is_heap_type | layout.instance.managed_flag | layout.instance.inline_flag}};
  const auto type_at = [](size_t index) { return kArena + kInputBytes + index * kTypeBytes; };
  for (size_t i = 0; i < std::size(types); ++i) {
    word_at(type_at(i) + layout.object.type) = type_at(0);
    word_at(type_at(i) + layout.type.name) = memory::address_of(types[i].first);
    word_at(type_at(i) + layout.type.flags) = types[i].second;
  }
  for (uint64_t at = kArena; at < kArena + kInputBytes; at += 8) {
    uint64_t& word = word_at(at);
    if (word >> 56 == 0xaa) word = kArena + word % 256 * 8;
    if (word >> 56 == 0xbb) word = type_at(word % 256 % std::size(types));
  }
  cpython::runtime.type_type = type_at(0);
  cpython::runtime.code_type = type_at(1);
  cpython::runtime.modules = word_at(kArena);
}

void fuzz_python(View data) {
  fill_arena(data);
  make_python_heap();
  memory::open(true);
  static Kept<cpython::Frame> frames;
  frames.clear();
  cpython::walk_frames(kArena, Deadline::after(kSecond), frames);
  frames.add({word_at(kArena + 8), word_at(kArena + 16), 0});
  for (size_t i = 0; i < std::min<size_t>(frames.size(), 3); ++i) {
    const cpython::FrameText frame(frames[i]);
    TextBuffer<256> text;
    cpython::add_cached_line(frame.file.view(), frame.line, text);
    cpython::Locals locals;
    cpython::read_locals(frames[i], locals);
    locals.add({0, word_at(kArena + 24), false});
    for (const cpython::Local& local : locals) {
      text.clear();
      cpython::add_type_name(cpython::type_of(local.value), text);
      cpython::add_short_value(local.value, text);
      cpython::is_freed(local.value);
      cpython::DictItems::of_attributes(local.value).find("_name");
    }
  }
}

void fuzz_line_tables(View data) {
  fill_arena(data);
  for (const LineTableFormat format : {kLnotab, kLinetable, kLocations}) {
    cpython::line_at(format, {kArena + 8, data.size()}, memory::get<int32_t>(kArena), memory::get<int16_t>(kArena + 4));
  }
}

void fuzz_elf(View data) {
  fill_arena(data);
  maps::add({kArena, kArena + kArenaBytes, 0, 1, "/libfuzzed.so", {'r', '-', 'x', 'p'}, false});
  modules::load(0);
  for (const Module& module : modules::all()) {
    Elf64_Sym symbol{};
    uint32_t crc = 0;
    module.content_id(crc);
    module.find_export("marker", symbol);
    module.find_exported_function(kArena + 0x400, symbol);
    check(module.build_id_size <= sizeof module.build_id);
  }
  Registers registers{};
  registers.values[arch::kPc] = kArena + 64;
  registers.values[arch::kSp] = kArena + kArenaBytes - 512;
  Walker(registers).step();
}

void fuzz_maps(View data) {
  fill_arena("");
  while (!data.empty()) maps::add_line(take_until(data, '\n'));
  uint64_t last_end = 0;
  for (const Mapping& mapping : maps::all()) {
    check(last_end <= mapping.start && mapping.start < mapping.end && maps::find(mapping.start) == &mapping);
    last_end = mapping.end;
  }
  modules::load(0);
}

// Whatever goes in, a string comes out as UTF-8 with no control character and no bare quote, and decodes to the
// bytes that went in.
void fuzz_json(View data) {
  static const int file = memfd_create("json", 0);
  static Json json;
  check(ftruncate(file, 0) == 0 && lseek(file, 0, SEEK_SET) == 0);
  json.start(file);
  json.string({}, data);
  check(json.finish() == 0);
  std::string text(6 * data.size() + 8, '\0');
  text.resize(pread(file, text.data(), text.size(), 0));
  check(starts_with(text, "\"") && ends_with(text, "\"\n"));
  std::string bytes;
  for (View rest = skip(first(text, text.size() - 2), 1); !rest.empty();) {
    const size_t length = starts_with(rest, "\\u") ? 6 : (rest[0] == '\\' ? 2 : utf8_length(rest));
    check(length != 0 && static_cast<uint8_t>(rest[0]) >= ' ' && rest[0] != '"');
    if (length == 6) bytes += static_cast<char>(parse_number(first(skip(rest, 2), 4), 16));
    if (length != 6) bytes += skip(first(rest, length), rest[0] == '\\' ? 1 : 0);
    rest = skip(rest, length);
  }
  check(bytes == data);

  double number = 0;
  memcpy(&number, data.data(), std::min(data.size(), sizeof number));
  TextBuffer<40> printed;
  const double read_back = strtod(printed.real(number).c_str(), nullptr);
  check(std::isnan(number) || std::nextafter(read_back, number) == number);
}

void fuzz_secrets(View data) {
  const View secret = first(data, 24);
  secrets::forget_all();
  secrets::remember(secret);
  secrets::set_private_text(secret);
  TextBuffer<512> masked;
  secrets::mask(data, masked);
  std::string bytes(data);
  secrets::scrub(bytes.data(), bytes.size());
  check(secret.size() < 8 || contains(secret, View("\0", 1)) || contains(secret, "*") || !contains(bytes, secret));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  constexpr void (*kReaders[])(View) = {fuzz_maps, fuzz_elf, fuzz_python, fuzz_line_tables, fuzz_json, fuzz_secrets};
  if (size > 0) kReaders[static_cast<uint8_t>(data[0]) % std::size(kReaders)](View(data + 1, size - 1));
  return 0;
}
