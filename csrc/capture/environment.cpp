#include "capture/environment.h"

#include "dump/secrets.h"
#include "safe/files.h"
#include "safe/soft_errors.h"
#include "shared/secret_names.h"
#include "shared/variables.h"

namespace segvcatch {
namespace {

bool is_recorded(View name) { return is_one_of(name, shared::variables::kRecorded); }

// Calls `visit(name, value)` with each variable that a dump does not record, of all that the process may hold.
template <typename Visit>
void for_each_private_variable(const Settings& settings, Visit visit) {
  const auto split = [&](View entry, uint64_t /*address*/ = 0) {
    const View name = take_until(entry, '=');
    if (!is_recorded(name)) visit(name, entry);
  };
  settings.variables.for_each(split);
  for_each_variable(split);
  // A careful program takes a secret out of its environment, but the block that it started with stays.
  for_each_first_string("environ", target.environment, split);
}

}  // namespace

// What made the job's interpreter special could make the reporter's slow, noisy or crash as the job did.
bool is_passed_on(const Settings& settings, View name) {
  constexpr const char* kNeeded[] = {"PYTHONHOME", "PYTHONPLATLIBDIR", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX",
                                     "PYTHONUTF8"};
  constexpr const char* kDropped[] = {"LD_PRELOAD", "LD_AUDIT", "LD_DEBUG", "SEGVCATCH"};
  if (starts_with(name, "PYTHON")) return is_one_of(name, kNeeded);
  bool is_setting = false;
  if (starts_with(name, "SEGVCATCH_")) {
    settings.variables.for_each([&](View setting) { is_setting |= take_until(setting, '=') == name; });
  }
  return !is_setting && !is_one_of(name, kDropped);
}

View Environment::keep_private(View text) {
  const View kept = private_text_.keep(text);
  if (kept.size() != text.size()) soft_errors::add("process", "the environment is too large to mask all of its values");
  return kept;
}

void Environment::load_recorded_and_secrets(const Settings& settings) {
  for_each_variable([this](View entry, uint64_t /*address*/) {
    if (is_recorded(first(entry, entry.find('='))) && recorded_.keep(first(entry, 2 * kMaxPath)).empty()) {
      soft_errors::add("process", "there are too many variables to record them all");
    }
  });
  for_each_private_variable(settings, [this](View name, View value) {
    if (secrets::is_secret_name(name) || name == shared::secret_names::kWebhookVariable)
      secrets::remember(keep_private(value));
  });
}

void Environment::load_arguments() {
  bool follows_secret_flag = false;
  const auto add = [&](View argument, uint64_t /*address*/ = 0) {
    TextBuffer<kMaxPath> masked;
    // An argument is one value even if it holds spaces, so all of it goes.
    const View name = first(argument, argument.find('='));
    const bool is_secret = !contains(name, " ") && secrets::is_secret_name(name);
    if (follows_secret_flag && !starts_with(argument, "--")) {
      masked.add(secrets::kMask);
    } else if (is_secret && name != argument) {
      secrets::mask(name, masked);
      masked.add('=').add(secrets::kMask);
    } else {
      secrets::mask(argument, masked);
    }
    if (!starts_with(argument, masked.view())) keep_private(argument);
    follows_secret_flag = is_secret && name == argument && starts_with(name, "-");
    arguments_.keep(masked.view());
  };
  // /proc shows a title that the process has given itself, as Ray's workers do.
  for_each_first_string("cmdline", target.arguments, add);
  if (arguments_.all().empty()) for_each_string(facts.arguments, add);
}

void Environment::load_other_values(const Settings& settings) {
  for_each_private_variable(settings, [this](View /*name*/, View value) { keep_private(value); });
}

// The most private text comes first, in case room runs out.
void Environment::load(const Settings& settings) {
  recorded_.clear();
  arguments_.clear();
  private_text_.clear();
  secrets::forget_all();
  load_recorded_and_secrets(settings);
  load_arguments();
  load_other_values(settings);
  secrets::set_private_text(private_text_.all());
}

watch::RankVariables Environment::rank_variables() const {
  watch::RankVariables variables;
  recorded_.for_each([&](View entry) { variables.add(entry); });
  return variables;
}

View Environment::command_line() const {
  const View all = arguments_.all();
  return first(all, all.find_last_not_of('\0') + 2);  // a process title is padded with NULs
}

}  // namespace segvcatch
