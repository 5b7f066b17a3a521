#include "capture/sections/sections.h"
#include "dump/secrets.h"

namespace segvcatch::sections {
namespace {

void write_register(Json& json, View name, uint64_t value) {
  secrets::scrub(reinterpret_cast<char*>(&value), sizeof value);
  json.address(name, value);
}

void write_general(Json& json, const Registers& registers) {
  for (int i = 0; i < arch::kRegisterCount; ++i) {
    if (registers.complete || i == arch::kPc || i == arch::kSp)
      write_register(json, arch::kRegisterNames[i], registers.values[i]);
  }
}

void write_callee_saved(Json& json, const Registers& registers) {
  for (const int i : arch::kCalleeSaved) {
    if (i != arch::kReturnAddress) write_register(json, arch::kRegisterNames[i], registers.values[i]);
  }
}

void write_floats(Json& json, uint64_t context) {
  FloatRegisters floats;
  if (context == 0 || !arch::read_float_registers(context, floats)) return;
  for (int i = 0; i < arch::kFloatRegisterCount; ++i) write_register(json, arch::kFloatRegisterNames[i], floats[i].low);
}

}  // namespace

void write_registers(Json& json, const Stack& stack, size_t frame_index, bool for_arguments) {
  if (frame_index == 0) {
    json.object("registers", [&] {
      write_general(json, stack.registers());
      if (for_arguments) write_floats(json, stack.registers().fault_context);
    });
  } else if (for_arguments && frame_index < stack.frame_registers().size()) {
    json.object("registers", [&] { write_callee_saved(json, stack.frame_registers()[frame_index]); });
  }
}

}  // namespace segvcatch::sections
