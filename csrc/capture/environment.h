// The process's environment and command line, by safe reads.
#pragma once

#include "dump/memory_file.h"
#include "safe/clock.h"
#include "safe/facts.h"
#include "safe/files.h"
#include "safe/memory.h"
#include "safe/processes.h"
#include "safe/settings.h"
#include "safe/target.h"

namespace segvcatch {

// Calls `visit(text, address)` with each string of an array such as argv. One that exec would refuse as too long is
// left out.
template <typename Visit>
void for_each_string(uint64_t array, Visit visit) {
  // exec takes fewer. Kubernetes gives a pod seven variables for each Service, which can make tens of thousands.
  constexpr size_t kMaxStrings = 1 << 18;
  for (size_t i = 0; i < kMaxStrings; ++i) {
    const uint64_t address = memory::get(array + i * sizeof address);
    if (address == 0) break;
    TextBuffer<1 << 17> text;
    if (memory::read_string(address, text) && !text.full()) visit(text.view(), address);
    clock::beat();
  }
}

// Calls `visit(text)` with each string of "cmdline" or "environ" under /proc, or with what a core has in their place.
template <typename Visit>
void for_each_first_string(View file, View in_core, Visit visit) {
  while (!in_core.empty()) visit(take_until(in_core, '\0'));
  files::for_each_record(sys::File(TargetProcFile(file).c_str(), O_RDONLY), '\0', [&](View text) {
    visit(text);
    return true;
  });
}

// As `for_each_string`, for each NAME=value of the environment as it is now. From outside, libc may not be at hand
// to say where that is.
template <typename Visit>
void for_each_variable(Visit visit) {
  if (facts.environ_at != 0) return for_each_string(memory::get(facts.environ_at), visit);
  for_each_first_string("environ", target.environment, [&](View entry) { visit(entry, 0); });
}

bool is_passed_on(const Settings& settings, View name);

// Calls `visit(entry, original)` with each NAME=value that segvcatch's own Pythons get.
template <typename Visit>
void for_each_passed_variable(const Settings& settings, Visit visit) {
  constexpr View kUnarmed = "SEGVCATCH=0";  // a crash of the reporter starts no second one
  visit(kUnarmed, kUnarmed.data());
  settings.variables.for_each([&](View setting) { visit(setting, setting.data()); });
  for_each_variable([&](View entry, uint64_t address) {
    if (is_passed_on(settings, first(entry, entry.find('=')))) visit(entry, reinterpret_cast<const char*>(address));
  });
}

// Those variables, each followed by a NUL, for the recorder's workers.
struct PassedVariables : MemoryFile {
  explicit PassedVariables(const Settings& settings) {
    for_each_passed_variable(settings, [this](View entry, const char*) { add({entry.data(), entry.size() + 1}); });
  }
};

class Environment {
 public:
  // Also tells dump/secrets.h what to hide, until the next call.
  void load(const Settings& settings);

  // The NAME=value entries that a dump records, and the masked arguments. A NUL follows each.
  View recorded() const { return recorded_.all(); }
  View command_line() const;
  watch::RankVariables rank_variables() const;

 private:
  View keep_private(View text);
  void load_recorded_and_secrets(const Settings& settings);
  void load_arguments();
  void load_other_values(const Settings& settings);

  Pool<1 << 18> recorded_;
  Pool<1 << 16> arguments_;
  Pool<1 << 20> private_text_;
};

}  // namespace segvcatch
