// Unwinds one frame by its module's .eh_frame, with libunwind's remote API over the safe reader.
#pragma once

#include <string>
#include <vector>

#include "safe/arch.h"

namespace segvcatch::tables {

// Loads the private copy of libunwind from these files, in order. Returns what went wrong, or an empty string.
// Not for a signal handler.
std::string load(const std::vector<std::string>& paths);

// The rest may be used in a signal handler.

bool available();

enum class Outcome : uint8_t {
  kStepped,
  kOutermost,  // the table says that there is no caller
  kNoTable,
  kFailed,
};

using SavedAt = uint64_t[arch::kRegisterCount];  // where each of the caller's registers was read; 0 if it was not

// Turns `registers` into the caller's if it can. `instruction` is an address within the running instruction.
Outcome step(Registers& registers, uint64_t instruction, SavedAt* saved_at = nullptr);

bool covers(uint64_t instruction);

}  // namespace segvcatch::tables
