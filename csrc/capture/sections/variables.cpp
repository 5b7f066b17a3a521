#include "capture/sections/variables.h"

#include "capture/sections/sections.h"
#include "cpython/arrays.h"
#include "cpython/locals.h"
#include "cpython/operands.h"
#include "cpython/sample_index.h"
#include "cpython/values.h"
#include "dump/secrets.h"
#include "safe/soft_errors.h"
#include "unwind/modules.h"

namespace segvcatch::sections {
namespace {

// Whether it is the interpreter or the C library, which is all that a thread runs between two instructions.
bool is_runtime(const Module* module) {
  constexpr const char* kPrefixes[] = {"libc.", "libc-", "libpthread", "ld-", "linux-vdso", "[vdso"};
  if (module == nullptr) return false;
  return module == modules::find(cpython::runtime.evaluator) || prefix_size(file_name(module->path), kPrefixes) > 0;
}

bool is_on_stack(const Module* module, const Stack& stack) {
  for (size_t i = 0; i < stack.native().size(); ++i) {
    if (module->start <= stack.native()[i].pc && stack.native()[i].pc < module->end) return true;
  }
  return false;
}

// From 3.14 an instruction puts its result in an input's slot before it releases that input, and only the native stack
// tells that from the operation itself. This is asked of the few frames that the evaluator has called.
bool is_deallocating(const NativeFrame* frame) {
  const Module* python = modules::find(cpython::runtime.evaluator);
  Elf64_Sym symbol = {};
  return frame != nullptr && python != nullptr && python->find_export("_Py_Dealloc", symbol) &&
         frame->instruction() - (python->bias + symbol.st_value) < symbol.st_size;
}

void write_array(Json& json, const cpython::Array& array) {
  if (array.has_shape) {
    json.list("shape", [&] {
      for (size_t i = 0; i < array.dimensions; ++i) json.number({}, array.shape[i]);
    });
  }
  json.string_if_any("dtype", array.dtype.view());
  json.string_if_any("device", array.device.view());
  if (!array.has_buffer) return;
  json.object("buffer", [&] {
    json.address("address", array.address);
    json.address("start", array.start);
    json.address("end", array.end);
    json.number("item_size", array.item_size);
    if (array.storage_bytes >= 0) json.number("storage_bytes", array.storage_bytes);
  });
}

// The range of one number is that number, which is kept only if it is odd. That of a few is much of a secret key, while
// a batch of tokens has a secret's name too.
void write_elements(Json& json, const cpython::Elements& elements, bool is_secret) {
  if (elements.read == 0) return;
  json.object("elements", [&] {
    json.number("read", elements.read);
    if (elements.nan != 0) json.number("nan", elements.nan);
    if (elements.infinite != 0) json.number("infinite", elements.infinite);
    const bool is_odd = elements.minimum < 0 || elements.maximum >= cpython::kHugeNumber;
    constexpr int64_t kLongerThanKeys = 16;
    if (elements.integers < (is_secret ? kLongerThanKeys : 2) && (is_secret || !is_odd)) return;
    json.number("minimum", elements.minimum);
    json.number("maximum", elements.maximum);
  });
}

struct Variable {
  View name;
  cpython::Object object;
  bool is_argument;
  bool is_secret;
};

void write_variable(Json& json, const Variable& variable, bool with_value, cpython::ElementReader* elements) {
  json.object({}, [&] {
    TextBuffer<256> type;
    cpython::add_type_name(cpython::type_of(variable.object), type);
    write_masked(json, "name", variable.name);
    json.string_or_null("type", type.view());
    json.address("address", variable.object);
    json.flag("argument", variable.is_argument);
    if (cpython::is_freed(variable.object)) return json.flag("freed", true);
    if (cpython::Array array; cpython::read_array(variable.object, array)) {
      write_array(json, array);
      if (elements != nullptr) write_elements(json, elements->summarize(array), variable.is_secret);
    }
    if (!variable.is_secret) json.string_if_any("number", cpython::classify_number(variable.object));
    // The length of a password is part of it.
    const bool hides_length =
        variable.is_secret && cpython::has_type_flag(variable.object, cpython::layout.type.is_bytes);
    if (const int64_t length = cpython::length_of(variable.object); length >= 0 && !hides_length)
      json.number("length", length);
    TextBuffer<2048> value;
    if (!with_value || !cpython::add_short_value(variable.object, value)) return;
    write_masked(json, "value", variable.is_secret ? secrets::kMask : value.view());
  });
}

void write_operands(Json& json, const cpython::Frame& frame, bool is_busy, bool with_values,
                    cpython::ElementReader* elements) {
  cpython::Operands operands;
  cpython::read_operands(frame, is_busy, secrets::is_secret_name, operands);
  if (operands.count == 0) return;
  json.list("operands", [&] {
    for (const cpython::Operand& operand : operands)
      write_variable(json, {operand.name.view(), operand.value, false, operands.mentions_secret}, with_values,
                     elements);
  });
}

}  // namespace

void write_locals(Json& json, const cpython::Frame& frame, bool with_values, cpython::ElementReader* elements) {
  cpython::Locals locals;
  cpython::read_locals(frame, locals);
  json.list("locals", [&] {
    for (const cpython::Local& local : locals) {
      TextBuffer<256> name;
      cpython::add_str(local.name, name);
      write_variable(json, {name.view(), local.value, local.is_argument, secrets::is_secret_name(name.view())},
                     with_values, elements);
    }
  });
}

void write_variables(Json& json, const Capture& capture, const Stack& stack) {
  const LocalsMode mode = capture.settings.locals;
  for (size_t i = 0; mode != LocalsMode::kNone && i < std::min(stack.python().size(), kFramesWithLocals); ++i) {
    if (i == 0) write_operands(json, stack.python()[i], true, mode == LocalsMode::kValues, nullptr);
    write_locals(json, stack.python()[i], mode == LocalsMode::kValues);
  }
}

VariableWriter::VariableWriter(const Capture& capture, const Stack& stack, VariableBudget& budget)
    : mode_(capture.settings.locals), deadline_(budget.deadline) {
  const Stack& event_stack = capture.workspace.event_stack;
  const bool is_events = &stack == &event_stack;
  const NativeFrame* outermost[3] = {};  // of those inside the innermost Python frame
  size_t count = 0;
  const auto native = [&](const NativeFrame& frame, size_t /*omitted*/) {
    const Module* module = modules::find(frame.instruction());
    if (python_depth_ == 0) outermost[count++ % std::size(outermost)] = &frame;
    if (python_depth_ >= kFramesWithLocals || is_guess(frame.trust) || is_runtime(module)) return;
    is_busy_ |= python_depth_ == 0;
    bool& is_related = calls_related_[python_depth_];
    is_related = is_related || (!is_events && module != nullptr && is_on_stack(module, event_stack));
  };
  const auto python = [&](const cpython::Frame& frame, size_t omitted) {
    if (python_depth_ == 0) innermost_ = frame;
    python_depth_ += 1 + omitted;
  };
  stack.for_each(native, python);
  is_releasing_ = python_depth_ != 0 && std::any_of(std::begin(outermost), std::end(outermost), is_deallocating);
  is_busy_ |= is_events && capture.event.is_crash() && !capture.workspace.fault.was_sent();
  const bool is_related = calls_related_[0];
  // A pool's thread has no Python frames: its input is that of a thread which waits in the same library.
  if (capture.event.is_crash() && (is_events || (is_related && event_stack.python().size() == 0)))
    elements_ = &budget.elements;
  if (!is_events) bytes_left_ = is_related ? &budget.related_bytes : &budget.other_bytes;
  is_unrelated_ = !is_events && !is_related;
}

void VariableWriter::write_frame_variables(Json& json, const cpython::Frame& frame, size_t index) {
  if (mode_ == LocalsMode::kNone || index >= kFramesWithLocals) return;
  if ((bytes_left_ != nullptr && *bytes_left_ == 0) || (is_unrelated_ && deadline_.passed())) {
    return soft_errors::add("locals", "there are too many threads to record the variables of them all");
  }
  const size_t before = json.bytes();
  if (index == 0 ? !is_releasing_ : calls_related_[index])
    write_operands(json, frame, index != 0 || is_busy_, has_values(), elements_);
  write_locals(json, frame, has_values(), elements_);
  const size_t bytes = json.bytes() - before;
  bytes_written_ += bytes;
  if (bytes_left_ != nullptr) *bytes_left_ -= std::min(*bytes_left_, bytes);
}

void VariableWriter::write_sample_index(Json& json) const {
  TextBuffer<1024> index;
  if (mode_ != LocalsMode::kNone &&
      cpython::add_sample_index(innermost_, python_depth_, has_values(), deadline_, index)) {
    write_masked(json, "sample_index", index.view());
  }
}

}  // namespace segvcatch::sections
