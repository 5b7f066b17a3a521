// Finds the values that follow secrets' names, as privacy/labels.py does. It may be used in a signal handler.
#pragma once

#include "safe/text.h"
#include "shared/secret_names.h"

namespace segvcatch::secrets {

namespace names = shared::secret_names;

// Which bytes of a text are to be masked.
struct Marks {
  View text;
  bool* hidden;

  void hide(View part) const {
    if (!part.empty()) std::fill_n(hidden + (part.data() - text.data()), part.size(), true);
  }
};

// As `is_secret_name`, but for a name in a text, where `key` and `PWD` count too.
bool is_secret_label(View name);
// In text, any word after `password=` is a secret. In code only a literal is, and literals and comments are text.
void hide_labelled_values(const Marks& marks, bool is_source);

inline bool is_letter(char c) { return is_upper(c) || is_lower(c); }
inline bool is_alphanumeric(char c) { return is_letter(c) || is_digit(c); }
inline bool is_word_character(char c) { return is_alphanumeric(c) || c == '_' || c == '-'; }
inline bool is_name_character(char c) { return is_word_character(c) || c == '.'; }
inline bool is_backslash(char c) { return c == '\\'; }
inline bool is_among(char c, View characters) {
  return std::find(characters.begin(), characters.end(), c) != characters.end();
}

inline char at(View text, size_t index) { return index < text.size() ? text[index] : '\0'; }
inline View leading(View text, bool (*belongs)(char)) {
  return first(text, std::find_if_not(text.begin(), text.end(), belongs) - text.begin());
}

}  // namespace segvcatch::secrets
