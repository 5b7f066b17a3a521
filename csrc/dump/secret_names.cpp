// Tells from its words whether a name is a secret's.
#include "dump/secret_labels.h"
#include "dump/secrets.h"

namespace segvcatch::secrets {
namespace {

// Removes and returns the next word: "--wandbAPIKey2" has wandb, API and Key.
View take_word(View& name) {
  name = skip(name, std::find_if(name.begin(), name.end(), is_letter) - name.begin());
  size_t size = leading(name, is_upper).size();
  if (size <= 1) {
    size += leading(skip(name, size), is_lower).size();
  } else if (is_lower(at(name, size))) {
    --size;  // the last capital starts the next word
  }
  const View word = first(name, size);
  name = skip(name, size);
  return word;
}

bool is_data_key(View name, View kind, size_t word_count) {
  if (starts_with(name, "-") || ends_with(name, "KEY")) return word_count == 2 && is_one_of(kind, names::kDataKeyKinds);
  return is_one_of(kind, names::kDataKeyKinds) || is_one_of(kind, names::kAmbiguousKeyKinds);
}

}  // namespace

bool is_secret_label(View name) {
  if (name == names::kWebdatasetKey) return false;
  TextBuffer<names::kNameCharacters + 1> lowered;
  View rest = last(name, names::kNameCharacters);
  View kind;
  View last_word;
  size_t word_count = 0;
  for (View word = take_word(rest); !word.empty(); word = take_word(rest), ++word_count) {
    for (const char c : word) lowered.add(to_lower(c));
    kind = last_word;
    last_word = last(lowered.view(), word.size());
    if (last_word == "key" && is_one_of(kind, names::kSecretKeyKinds)) return true;
  }
  for (const View part : names::kNameParts) {
    if (contains(lowered.view(), part)) return true;
  }
  if (last_word == "token") return !is_one_of(kind, names::kDataTokenKinds);
  if (last_word == "key") return !is_data_key(name, kind, word_count);
  return ends_with_any(lowered.view(), names::kNameEndings) || is_one_of(last_word, names::kLastWords);
}

// Callers ask about context keys and variables alike, so both of the names that are harmless in one are let through.
bool is_secret_name(View name) {
  return name != names::kSampleContextKey && name != names::kWorkingDirectoryVariable && is_secret_label(name);
}

}  // namespace segvcatch::secrets
