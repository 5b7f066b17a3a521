// Feeds the capture's readers a process's memory that libFuzzer made up. ci/fuzz builds and runs it.
// The first byte chooses the reader; the rest becomes the memory.
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <fstream>
#include <string>

#include "cpython/elements.h"
#include "cpython/exceptions.h"
#include "cpython/line_table.h"
#include "cpython/locals.h"
#include "cpython/operands.h"
#include "cpython/sample_index.h"
#include "cpython/values.h"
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
  check(memory::open(true));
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
      {"Thread", layout.type.is_heap_type | layout.instance.managed_flag | layout.instance.inline_flag},
      {"numpy.ndarray", 0},
      {"numpy.dtype", 0},
      {"torch._C.TensorBase", 0},
      {"PurePath", 0},
      {"_MapDatasetFetcher", 0},
      {"builtin_function_or_method", layout.type.is_method_descriptor},
      {"member_descriptor", 0},
      {"pyarrow.lib.Array", 0},
      {"pyarrow.lib.ChunkedArray", 0},
      {"pyarrow.lib.Table", 0},
      {"numpy.int8", 0},
      {"range", 0},
      {"ValueError", layout.type.is_exception},
      {"traceback", 0}};
  const auto type_at = [](size_t index) { return kArena + kInputBytes + index * kTypeBytes; };
  for (size_t i = 0; i < std::size(types); ++i) {
    word_at(type_at(i) + layout.object.type) = type_at(0);
    word_at(type_at(i) + layout.type.name) = memory::address_of(types[i].first);
    word_at(type_at(i) + layout.type.flags) = types[i].second;
    word_at(type_at(i) + layout.type.call) = i % 2 == 0 ? 1 : 0;
    word_at(type_at(i) + layout.type.basic_size) = 64;
    word_at(type_at(i) + layout.type.dict_offset) = layout.object.header_bytes;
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

void summarize(const cpython::Array& array) {
  const cpython::Elements elements = cpython::ElementReader(Deadline::after(kSecond)).summarize(array);
  check(elements.nan >= 0 && elements.infinite >= 0 && elements.nan <= elements.read - elements.infinite);
  check(elements.integers == 0 || elements.minimum <= elements.maximum);
}

void read_object(cpython::Object object) {
  TextBuffer<256> text;
  cpython::add_type_name(cpython::type_of(object), text);
  cpython::add_short_value(object, text);
  cpython::classify_number(object);
  cpython::add_exception_message(object, text);
  cpython::is_freed(object);
  cpython::length_of(object);
  cpython::attribute_of(object, "_name");
  for (const auto read : {cpython::read_pandas_index, cpython::read_pandas_series, cpython::read_pandas_frame}) {
    if (cpython::Array array; read(object, array)) summarize(array);
  }
  cpython::Array array;
  if (!cpython::read_array(object, array)) return;
  check(array.dimensions <= std::size(array.shape));
  check(!array.has_buffer || (array.start <= array.address && array.address < array.end));
  summarize(array);
}

void read_variables(const cpython::Frame& frame) {
  cpython::Locals locals;
  cpython::read_locals(frame, locals);
  for (const cpython::Local& local : locals) read_object(local.value);
  for (const bool is_busy : {false, true}) {
    cpython::Operands operands;
    cpython::read_operands(frame, is_busy, secrets::is_secret_name, operands);
    for (const cpython::Operand& operand : operands) read_object(operand.value);
  }
  TextBuffer<256> index;
  cpython::add_sample_index(frame, 4, true, Deadline::after(kSecond), index);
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
    read_variables(frames[i]);
  }
  read_object(word_at(kArena + 24));
  read_object(cpython::raised_exception(kArena).value);
  read_object(cpython::held_exception(kArena));
}

// The first words are an array's type, its shape and its strides, and the rest its elements.
void fuzz_elements(View data) {
  constexpr std::pair<const char*, int> kTypes[] = {{"int8", 1},    {">u8", 8},       {"bfloat16", 2},
                                                    {"float64", 8}, {"complex64", 8}, {">c16", 16}};
  fill_arena(data);
  maps::add({kArena, kArena + kArenaBytes, 0, 0, "", {'r', 'w', '-', 'p'}, false});
  const auto [dtype, item_size] = kTypes[word_at(kArena) % std::size(kTypes)];
  cpython::Array array;
  array.dtype.add(dtype);
  array.device.add("cpu");
  array.item_size = item_size;
  array.dimensions = word_at(kArena + 8) % 5;
  if (array.read_shape(kArena + 16) < 0 || !array.read_strides(kArena + 48, 1)) return;
  array.locate(kArena + 128);
  summarize(array);
}

// A frame and a code object that are whole, around made-up bytecode and objects. The first words of the heap are the
// code's fields and the frame's slots; after the heap come the current instruction's number and the bytecode.
void fuzz_running_frame(View data) {
  using cpython::layout;
  constexpr size_t kHeapBytes = 2048;
  constexpr size_t kSlots = 16;
  constexpr uint64_t kFrame = kArena + 2 * kHeapBytes;
  constexpr uint64_t kCode = kFrame + kHeapBytes;
  if (data.size() <= kHeapBytes) return;
  fill_arena(first(data, kHeapBytes));
  make_python_heap();
  uint64_t next = kArena;
  for (const size_t field : {layout.code.name, layout.code.local_names, layout.code.names, layout.code.constants,
                             layout.code.exception_table}) {
    word_at(kCode + field) = word_at(next += 8);
  }
  word_at(kFrame + layout.frame.globals) = word_at(next += 8);
  for (size_t i = 0; i < kSlots; ++i) word_at(kFrame + layout.frame.fast_locals + i * 8) = word_at(next += 8);
  const auto set_int = [](uint64_t address, int64_t value) { *reinterpret_cast<int32_t*>(address) = value; };
  set_int(kCode + layout.code.flags, layout.code.optimized_flag);
  set_int(kCode + layout.code.stack_size, 100);
  if (layout.frame.stack_top_index != 0) set_int(kFrame + layout.frame.stack_top_index, -1);

  const View bytecode = skip(data, kHeapBytes + 1);
  const uint64_t current = static_cast<uint8_t>(data[kHeapBytes]) * 2;
  uint64_t start = kCode + layout.code.bytecode;
  if (layout.code.bytecode_object == 0) {
    word_at(kCode + layout.object.size) = bytecode.size() / 2;
    word_at(kFrame + layout.frame.instruction) = start + current;
  } else {
    constexpr uint64_t kBytes = kCode + kHeapBytes;
    word_at(kCode + layout.code.bytecode_object) = kBytes;
    word_at(kBytes + layout.object.size) = bytecode.size();
    start = kBytes + layout.value.bytes_data;
    set_int(kFrame + layout.frame.instruction, current / layout.frame.instruction_scale);
    word_at(kFrame + layout.frame.value_stack) = kFrame + layout.frame.fast_locals + 32;
  }
  bytecode.copy(reinterpret_cast<char*>(start), bytecode.size());
  memory::open(true);
  read_variables({kFrame, kCode, 0});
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
  static Json json;
  char buffer[100];
  std::string text;
  const auto append = [](void* whole, View piece) { return static_cast<std::string*>(whole)->append(piece), 0L; };
  json.start({buffer, sizeof buffer}, append, &text);
  json.string({}, data);
  check(json.finish() == 0);
  constexpr View kStart = R"({"":")";
  constexpr View kEnd = "\"}\n";
  check(starts_with(text, kStart) && ends_with(text, kEnd));
  std::string bytes;
  for (View rest = skip(first(text, text.size() - kEnd.size()), kStart.size()); !rest.empty();) {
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
  constexpr size_t kLongest = 384;  // passes every rule's own limit; a longer text only takes longer
  data = first(data, kLongest);
  const View secret = first(data, 24);
  secrets::forget_all();
  secrets::remember(secret);
  secrets::set_private_text(secret);
  TextBuffer<512> masked;
  secrets::mask(data, masked);
  masked.clear();
  secrets::mask_source(data, masked);
  std::string bytes(data);
  secrets::scrub(bytes.data(), bytes.size());
  check(secret.size() < 8 || contains(secret, View("\0", 1)) || contains(secret, "*") || !contains(bytes, secret));
}

}  // namespace

// Only a running interpreter can describe its opcodes, so seed_capture.py leaves them in a file.
extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  std::ifstream file("opcodes", std::ios::binary);
  check(file.read(reinterpret_cast<char*>(cpython::opcodes), sizeof cpython::opcodes).good());
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  constexpr void (*kReaders[])(View) = {fuzz_maps, fuzz_elf,     fuzz_python,        fuzz_line_tables,
                                        fuzz_json, fuzz_secrets, fuzz_running_frame, fuzz_elements};
  if (size > 0) kReaders[static_cast<uint8_t>(data[0]) % std::size(kReaders)](View(data + 1, size - 1));
  return 0;
}
