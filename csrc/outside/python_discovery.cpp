#include "cpython/bytecode.h"
#include "cpython/interpreter.h"
#include "outside/discovery.h"
#include "outside/known_pythons.h"
#include "safe/facts.h"
#include "unwind/modules.h"

namespace segvcatch::outside {
namespace {

using cpython::kWord;
using cpython::layout;
using cpython::runtime;
using memory::get;

constexpr uint64_t kRuntimeWords = 512, kInterpreterWords = 2048;  // what is searched for lies within these

class Interpreter {
 public:
  explicit Interpreter(uint64_t runtime_state) : state_(runtime_state), module_(modules::find(runtime_state)) {
    // Py_Version is new in 3.11. Each earlier version is known by a function that it added.
    version_ = static_cast<uint32_t>(get(symbol("Py_Version")));
    for (const View added : {"PyCode_NewWithPosOnlyArgs", "PyThreadState_GetFrame", "Py_NewRef"})
      minor_ += symbol(added) != 0 ? 1 : 0;
    if (version_ != 0) minor_ = static_cast<int>(version_ >> 16 & 0xff);
  }

  // "3.12.1", or as much as is known.
  void add_version(Text& text) const {
    text.add("3.").number(minor_);
    if (version_ == 0) return;
    const uint32_t level = version_ >> 4 & 0xf;
    text.add('.').number(version_ >> 8 & 0xff);
    if (level != 0xf) text.add(level == 0xa ? "a" : level == 0xb ? "b" : "rc").number(version_ & 0xf);
  }

  bool choose_layout() const {
    const KnownPython* known = segvcatch_known_python(minor_, false);
    if (known != nullptr && published(known->layout.published.free_threaded) != 0)
      known = segvcatch_known_python(minor_, true);
    if (known == nullptr) return false;
    layout = known->layout;
    std::copy(std::begin(known->opcodes), std::end(known->opcodes), cpython::opcodes);
    return !publishes() || agrees_with_table();
  }

  void find_runtime() const {
    const auto offset = [this](size_t value) { return publishes() ? published(value) : value; };
    runtime.finalizing_at = state_ + offset(layout.runtime.finalizing);
    runtime.first_interpreter_at = state_ + offset(layout.runtime.first_interpreter);
    runtime.next_interpreter = offset(layout.runtime.next_interpreter);
    runtime.first_thread = offset(layout.runtime.first_thread);
    runtime.type_type = find_symbol("PyType_Type").address;
    runtime.code_type = find_symbol("PyCode_Type").address;
    runtime.cell_type = find_symbol("PyCell_Type").address;
    runtime.float_type = find_symbol("PyFloat_Type").address;
    const Span evaluator = find_symbol("_PyEval_EvalFrameDefault");
    runtime.evaluator = evaluator.address;
    if (layout.anchor == kByCounting) cpython::attachment.evaluator_size = evaluator.size;

    const uint64_t main_at = runtime.first_interpreter_at + kWord;
    if (const uint64_t main = get(main_at)) {
      runtime.modules = find_modules(main);
      if (layout.thread.status == 0) runtime.gil_holder_at = find_gil_holder(main_at + kWord, main);
      if (layout.task.node != 0) layout.task.list = find_task_list(get(main + runtime.first_thread));
    }
  }

 private:
  uint64_t symbol(View name) const {
    Elf64_Sym found{};
    return module_ != nullptr && module_->find_export(name, found) ? module_->bias + found.st_value : 0;
  }
  static bool publishes() { return layout.published.next_thread != 0; }
  uint64_t published(size_t at) const { return at != 0 ? get(state_ + at) : 0; }

  // A prerelease, or a build with other options, need not.
  bool agrees_with_table() const {
    const auto& at = layout.published;
    const std::pair<size_t, size_t> pairs[] = {
        {at.next_thread, layout.thread.next}, {at.current_frame, layout.thread.current_frame},
        {at.pthread, layout.thread.pthread},  {at.instruction, layout.frame.instruction},
        {at.frame_code, layout.frame.code},   {at.fast_locals, layout.frame.fast_locals},
        {at.code_file, layout.code.file},     {at.line_table, layout.code.line_table},
        {at.bytecode, layout.code.bytecode}};
    return std::all_of(std::begin(pairs), std::end(pairs),
                       [this](auto& one) { return published(one.first) == one.second; });
  }

  // The places of the next three depend on the processor, or change within a version.

  static cpython::Object find_modules(uint64_t interpreter) {
    for (uint64_t word = 0; word < kInterpreterWords; ++word) {
      const cpython::Object candidate = get(interpreter + word * kWord);
      const auto has_module = [=](View name) {
        return cpython::has_type_named(cpython::DictItems::of_dict(candidate).find(name), "module");
      };
      if (has_module("sys") && has_module("builtins")) return candidate;
    }
    return 0;
  }

  // It comes just before the runtime's next pointer to the main interpreter.
  static uint64_t find_gil_holder(uint64_t from, uint64_t main) {
    for (uint64_t at = from; at < from + kRuntimeWords * kWord; at += kWord) {
      if (get(at) == main) return at - kWord;
    }
    return 0;
  }

  // It is the first circular list after the thread state's public part.
  size_t find_task_list(uint64_t thread) const {
    constexpr size_t kFarthest = 48 * kWord;
    const size_t start = published(layout.published.thread_bytes);
    for (size_t at = start; thread != 0 && at < start + kFarthest; at += kWord) {
      if (get(get(thread + at) + kWord) == thread + at) return at;
    }
    return 0;
  }

  uint64_t state_;
  const Module* module_;
  uint32_t version_ = 0;
  int minor_ = 7;  // the first that has _PyRuntime
};

bool find_thread_ids(const std::function<bool(pid_t)>& is_thread) {
  cpython::load_thread_states();
  const cpython::ThreadStates states = cpython::all_states();
  return cpython::find_thread_id_offset([&](uint64_t /*offset*/) {
    return states.begin() == states.end() || std::any_of(states.begin(), states.end(), [&](auto& state) {
             return is_thread(cpython::thread_id_of(state.pthread));
           });
  });
}

View keep_from_sys(View name) {
  Path text;
  cpython::add_str(cpython::module_global("sys", name), text);
  return facts.text.keep(text.view());
}

}  // namespace

void discover_python(const std::function<bool(pid_t)>& is_thread) {
  const uint64_t state = find_symbol("_PyRuntime").address;
  if (state == 0) return;
  const Interpreter interpreter(state);
  TextBuffer<32> version;
  interpreter.add_version(version);
  facts.python_version = facts.text.keep(version.view());
  if (!interpreter.choose_layout()) return;
  interpreter.find_runtime();
  cpython::attachment.is_made = true;
  cpython::attachment.is_made = find_thread_ids(is_thread);
  if (View stated = keep_from_sys("version"); starts_with(stated, version.view()))
    facts.python_version = take_until(stated, ' ');
  facts.executable = keep_from_sys("executable");
  facts.prefix = keep_from_sys("prefix");
  facts.base_prefix = keep_from_sys("base_prefix");
}

}  // namespace segvcatch::outside
