#include "dump/secrets.h"

#include "dump/secret_labels.h"

namespace segvcatch::secrets {
namespace {

constexpr size_t kRun = sizeof(uint64_t);
constexpr size_t kMaxRuns = 1 << 18;
constexpr size_t kMaxKnown = 1 << 16;  // a pod in a namespace with thousands of Services has 30,000 variables

List<View, kMaxKnown> known;
bool known_are_sorted;
bool known_overflowed;
View private_text;
uint32_t run_table[2 * kMaxRuns];  // open addressing; each entry is a run's position plus one
size_t run_table_size;             // only as much as the text needs, to touch few pages

// Twice what any caller keeps of a text.
constexpr size_t kLongestText = 4 * kMaxPath;
bool hidden[kLongestText];
// The text as it reads without its escape sequences, or with blanks for them.
char reading[kLongestText];
bool hidden_in_reading[kLongestText];

bool is_token_character(char c) { return is_name_character(c) || is_among(c, "~+/="); }
View up_to(View text, View stops) { return first(text, text.find_first_of(stops)); }

// What follows the first of `prefixes` that `text` starts with, or nothing.
template <typename Prefixes>
View after_prefix(View text, const Prefixes& prefixes) {
  const size_t size = prefix_size(text, prefixes);
  return size > 0 ? skip(text, size) : View();
}

// Rules. Each returns the first secret of its kind that it finds at or after `position`, as a part of `text`, and moves
// `position` to where the search goes on. An empty result means that there is no more.

void sort_known() {
  if (!known_are_sorted) std::sort(known.begin(), known.end());
  known_are_sorted = true;
}

// The length of the longest known secret that `text` starts with. In sorted order, that is the last one up to `text`.
// If that one is no prefix, only what it shares with `text` can still start with one.
size_t known_prefix_size(View text) {
  while (text.size() >= names::kShortestKnownSecret) {
    const View* above = std::upper_bound(known.begin(), known.end(), text);
    if (above == known.begin()) break;
    const View secret = above[-1];
    if (starts_with(text, secret)) return secret.size();
    text = first(text, std::mismatch(text.begin(), text.end(), secret.begin(), secret.end()).first - text.begin());
  }
  return 0;
}

View next_known(View text, size_t& position) {
  while (position < text.size()) {
    const View rest = skip(text, position++);
    if (const size_t size = known_prefix_size(rest)) return first(rest, size);
  }
  return {};
}

View user_info(View authority) {
  const size_t last_at = up_to(authority, " \t\n/").rfind('@');
  if (last_at != View::npos && last_at > 0) return first(authority, last_at);
  // A password may hold a slash, as AWS's do. Digits and a slash are a port and a path.
  const View user = up_to(authority, " \t\n/:@\"'");
  if (user.empty() || at(authority, user.size()) != ':') return {};
  const View password = up_to(first(skip(authority, user.size() + 1), names::kLongestUrlPassword), " \t\n@\"'");
  const size_t digits = leading(password, is_digit).size();
  const size_t size = user.size() + 1 + password.size();
  const bool is_port = digits > 0 && at(password, digits) == '/';
  const bool is_cut = size == authority.size() && ends_with(password, names::kCutMark);
  return !password.empty() && !is_port && (at(authority, size) == '@' || is_cut) ? first(authority, size) : View();
}

View next_user_info(View text, size_t& position) {
  constexpr View kAfterScheme = "://";
  while ((position = text.find(kAfterScheme, position)) != View::npos) {
    position += kAfterScheme.size();
    if (const View found = user_info(skip(text, position)); !found.empty()) return found;
  }
  return {};
}

bool is_token(View word) {
  if (after_prefix(word, names::kTokenPrefixes).size() >= names::kTokenCharacters) return true;
  size_t run = 0;
  for (const char c : after_prefix(word, names::kWeakTokenPrefixes)) {
    run = is_alphanumeric(c) ? run + 1 : 0;
    if (run == names::kTokenCharacters) return true;
  }
  return false;
}

View next_token(View text, size_t& position) {
  for (; position < text.size(); ++position) {
    const size_t start = position;
    const View word = leading(skip(text, start), is_word_character);
    position += word.size();
    if (!is_token(word)) continue;
    while (at(text, position) == '.' && is_word_character(at(text, position + 1))) {
      position += 1 + leading(skip(text, position + 1), is_word_character).size();
    }
    return first(skip(text, start), position - start);
  }
  return {};
}

View next_introduced_token(View text, size_t& position) {
  for (; position < text.size(); ++position) {
    const View rest = after_prefix(skip(text, position), names::kTokenIntroductions);
    const View token = leading(rest, is_token_character);
    if (token.size() < names::kShortestIntroducedToken) continue;
    position = text.size() - rest.size() + token.size();
    return token;
  }
  return {};
}

View next_private_key(View text, size_t& position) {
  while ((position = text.find(names::kPemStart, position)) != View::npos) {
    const View rest = skip(text, position++);
    if (contains(first(rest, names::kPemHeaderCharacters), names::kPemPrivateKey)) return rest;
  }
  return {};
}

// Each rule looks at the original text, so no rule can hide a secret from another.
void hide_secrets(const Marks& marks, bool is_source) {
  for (auto* next : {next_known, next_user_info, next_token, next_introduced_token, next_private_key}) {
    size_t position = 0;
    for (View found; !(found = next(marks.text, position)).empty();) marks.hide(found);
  }
  hide_labelled_values(marks, is_source);
}

// A terminal's escape sequences, as they are or as a repr spells them

constexpr size_t kMaxBackslashes = 8;

// The size of the `control` character that starts `text`, or 0.
template <typename Spellings>
size_t control_size(View text, char control, const Spellings& spellings) {
  if (at(text, 0) == control) return 1;
  const size_t slashes = leading(first(text, kMaxBackslashes), is_backslash).size();
  const size_t size = slashes > 0 ? prefix_size(skip(text, slashes), spellings) : 0;
  return size > 0 ? slashes + size : 0;
}

size_t escape_size(View text) { return control_size(text, '\x1b', names::kEscapeSpellings); }

// After its parameters and its final character, or 0.
size_t control_sequence_end(View text, size_t end) {
  end += leading(skip(text, end), [](char c) { return c >= '0' && c <= '?'; }).size();
  end += leading(skip(text, end), [](char c) { return c >= ' ' && c <= '/'; }).size();
  return at(text, end) >= '@' && at(text, end) <= '~' ? end + 1 : 0;
}

// After the terminator of the string that starts at `start`, or 0.
size_t command_end(View text, size_t start, View& string) {
  for (size_t end = start; end < text.size() && text[end] != '\n'; ++end) {
    const View rest = skip(text, end);
    const size_t bell = control_size(rest, '\a', names::kBellSpellings);
    const size_t escape = escape_size(rest);
    if (bell == 0 && escape == 0) continue;
    const size_t slashes = std::max<size_t>(2 * leading(rest, is_backslash).size(), 1);
    if (bell == 0 && leading(first(skip(rest, escape), slashes), is_backslash).size() < slashes) break;
    string = skip(first(text, end), start);
    return end + (bell > 0 ? bell : escape + slashes);
  }
  return 0;
}

// The size of the sequence that starts `text`, or 0. `string` becomes what a command carries, such as a link's URL.
size_t sequence_size(View text, View& string) {
  if (starts_with(text, "\xc2\x9b")) return control_sequence_end(text, 2);
  if (starts_with(text, "\\e[")) return control_sequence_end(text, 3);
  const size_t size = escape_size(text);
  const char kind = at(text, size);
  if (size == 0) return 0;
  if (kind == '[') return control_sequence_end(text, size + 1);
  if (const size_t end = is_among(kind, "]PX^_") ? command_end(text, size + 1, string) : 0) return end;
  const size_t last = is_among(kind, "()") ? size + 1 : size;
  return at(text, last) >= '0' && at(text, last) <= '~' && kind != '\\' ? last + 1 : 0;
}

// Visits the place of each byte that is part of no sequence.
template <typename Visit>
void for_each_shown_byte(View text, Visit visit) {
  for (size_t position = 0; position < text.size();) {
    View string;
    const size_t size = sequence_size(skip(text, position), string);
    if (size == 0) visit(position);
    position += std::max<size_t>(size, 1);
  }
}

void hide_without_sequences(View text, bool is_source) {
  size_t size = 0;
  for_each_shown_byte(text, [&](size_t position) { reading[size++] = text[position]; });
  std::fill_n(hidden_in_reading, size, false);
  hide_secrets({View(reading, size), hidden_in_reading}, is_source);
  size_t index = 0;
  size_t previous = 0;
  for_each_shown_byte(text, [&](size_t position) {
    const size_t start = index > 0 && hidden_in_reading[index - 1] ? previous : position;
    if (hidden_in_reading[index++]) std::fill(hidden + start, hidden + position + 1, true);
    previous = position;
  });
}

void hide_with_blanks_for_sequences(View text, bool is_source) {
  for (size_t position = 0; position < text.size();) {
    View string;
    const size_t size = sequence_size(skip(text, position), string);
    reading[position] = text[position];
    std::fill_n(reading + position, size, ' ');
    if (!string.empty()) std::copy(string.begin(), string.end(), reading + (string.data() - text.data()));
    position += std::max<size_t>(size, 1);
  }
  for (size_t i = 0; i + 1 < text.size(); ++i) {
    if (reading[i] == '\\' && is_among(reading[i + 1], "nrt")) reading[i] = reading[i + 1] = ' ';
  }
  hide_secrets({View(reading, text.size()), hidden}, is_source);
}

void mask_as(View whole, Text& masked, bool is_source) {
  if (known_overflowed) return static_cast<void>(masked.add(kMask));
  sort_known();
  const View text = first(whole, kLongestText);
  std::fill_n(hidden, text.size(), false);
  if (text.size() < whole.size())
    std::fill_n(hidden + kLongestText / 2, kLongestText / 2, true);  // the cut may split a secret
  if (text.find_first_of("\x1b\x9b\\") == View::npos) {
    hide_secrets({text, hidden}, is_source);
  } else {
    // A sequence may stand within a secret or be all that parts it from a word, so both readings count.
    hide_without_sequences(text, is_source);
    hide_with_blanks_for_sequences(text, is_source);
  }
  for (size_t start = 0, end = 0; start < text.size(); start = end) {
    end = std::find(hidden + start, hidden + text.size(), !hidden[start]) - hidden;
    masked.add(hidden[start] ? kMask : skip(first(text, end), start));
  }
}

// Raw memory

uint64_t run_at(const char* bytes) {
  uint64_t run = 0;
  std::memcpy(&run, bytes, kRun);
  return run;
}

// The entry that holds `run`, or the empty one where it belongs. The table is never more than half full.
uint32_t& entry_for(uint64_t run) {
  size_t slot = (run * 0x9e3779b97f4a7c15) >> 40;
  for (size_t i = 0; i < run_table_size; ++i, ++slot) {
    const uint32_t entry = run_table[slot & (run_table_size - 1)];
    if (entry == 0 || run_at(private_text.data() + entry - 1) == run) break;
  }
  return run_table[slot & (run_table_size - 1)];
}

bool has_nul(uint64_t run) { return ((run - 0x0101010101010101) & ~run & 0x8080808080808080) != 0; }

}  // namespace

void mask(View text, Text& masked) { mask_as(text, masked, false); }
void mask_source(View line, Text& masked) { mask_as(line, masked, true); }

void forget_all() {
  known.clear();
  known_overflowed = false;
  set_private_text({});
}

void remember(View secret) {
  secret = trim(secret);  // a value that was read from a file often ends in a line break
  if (secret.size() < names::kShortestKnownSecret) return;
  if (known.add(secret) == nullptr) known_overflowed = true;
  known_are_sorted = false;
}

void set_private_text(View text) {
  private_text = text;
  for (run_table_size = 1; run_table_size < 2 * std::min(text.size(), kMaxRuns);) run_table_size *= 2;
  std::fill_n(run_table, run_table_size, 0);
  size_t runs = 0;
  for (size_t start = 0; start + kRun <= text.size() && runs < kMaxRuns; ++start) {
    const uint64_t run = run_at(text.data() + start);
    if (has_nul(run)) continue;
    uint32_t& entry = entry_for(run);
    if (entry == 0) ++runs;
    entry = static_cast<uint32_t>(start + 1);
  }
}

void scrub(char* bytes, size_t size) {
  size_t hide_until = 0;
  for (size_t index = 0; index < size; ++index) {
    const uint64_t run = index + kRun <= size ? run_at(bytes + index) : 0;
    if (!has_nul(run) && !private_text.empty() && entry_for(run) != 0) hide_until = index + kRun;
    if (index < hide_until) bytes[index] = '*';
  }
}

}  // namespace segvcatch::secrets
