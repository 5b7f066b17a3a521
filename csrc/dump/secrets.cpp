#include "dump/secrets.h"

namespace segvcatch::secrets {
namespace {

namespace names = shared::secret_names;

constexpr size_t kRun = sizeof(uint64_t);
constexpr size_t kMaxRuns = 1 << 18;
constexpr size_t kMaxKnown = 1 << 16;  // a pod in a namespace with thousands of Services has 30,000 variables

List<View, kMaxKnown> known;
bool known_are_sorted;
bool known_overflowed;
View private_text;
uint32_t run_table[2 * kMaxRuns];  // open addressing; each entry is a run's position plus one
size_t run_table_size;             // only as much as the text needs, to touch few pages

bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
bool is_letter(char c) { return is_upper(c) || is_lower(c); }
bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_alphanumeric(char c) { return is_letter(c) || is_digit(c); }
bool is_word_character(char c) { return is_alphanumeric(c) || c == '_' || c == '-'; }
bool is_name_character(char c) { return is_word_character(c) || c == '.'; }
bool is_token_character(char c) { return is_name_character(c) || contains("~+/=", View(&c, 1)); }
bool is_blank(char c) { return c == ' ' || c == '\t'; }
bool is_quote(char c) { return c == '"' || c == '\''; }
bool is_sign(char c) { return c == '=' || c == ':' || c == '>'; }
char to_lower(char c) { return is_upper(c) ? static_cast<char>(c - 'A' + 'a') : c; }

char at(View text, size_t index) { return index < text.size() ? text[index] : '\0'; }
View up_to(View text, View stops) { return first(text, text.find_first_of(stops)); }
View leading(View text, bool (*belongs)(char)) {
  return first(text, std::find_if_not(text.begin(), text.end(), belongs) - text.begin());
}

// What follows the first of `prefixes` that `text` starts with, or nothing.
template <typename Prefixes>
View after_prefix(View text, const Prefixes& prefixes) {
  for (const View prefix : prefixes) {
    if (starts_with(text, prefix)) return skip(text, prefix.size());
  }
  return {};
}

// Names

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

bool is_secret_label(View name) {
  if (name == names::kWebdatasetKey) return false;
  TextBuffer<names::kNameCharacters + 1> lowered;
  View rest = skip(name, name.size() - std::min(name.size(), names::kNameCharacters));
  View previous;
  View last;
  size_t word_count = 0;
  for (View word = take_word(rest); !word.empty(); word = take_word(rest), ++word_count) {
    for (const char c : word) lowered.add(to_lower(c));
    previous = last;
    last = skip(lowered.view(), lowered.size() - word.size());
    if (last == "key" && is_one_of(previous, names::kSecretKeyKinds)) return true;
  }
  for (const View part : names::kNameParts) {
    if (contains(lowered.view(), part)) return true;
  }
  for (const View ending : names::kNameEndings) {
    if (ends_with(lowered.view(), ending)) return true;
  }
  return is_one_of(last, names::kLastWords) && !(last == "key" && is_data_key(name, previous, word_count));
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
  return !password.empty() && !is_port && at(authority, size) == '@' ? first(authority, size) : View();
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

// If `text` starts with a quote, `value` becomes what lies within.
bool find_quoted_value(View text, View& value) {
  if (at(text, 0) == '\\' && is_quote(at(text, 1))) {  // JSON within a JSON string
    value = first(skip(text, 2), skip(text, 2).find(first(text, 2)));
    return true;
  }
  if (first(text, 1).find_first_of("bfr") == 0) text = skip(text, 1);  // a Python literal's prefix
  if (!is_quote(at(text, 0))) return false;
  if (at(text, 1) == text[0] && at(text, 2) == text[0]) text = skip(text, 2);
  size_t end = 1;
  while (end < text.size() && text[end] != text[0]) end += text[end] == '\\' ? 2 : 1;
  value = skip(first(text, end), 1);
  return true;
}

View bare_value(View text) {
  constexpr View kStops = " \t\n&\"'";
  const View word = up_to(text, kStops);
  for (const View scheme : names::kAuthorizationSchemes) {
    const auto is_same = [](char c, char lower) { return to_lower(c) == lower; };
    if (!std::equal(word.begin(), word.end(), scheme.begin(), scheme.end(), is_same)) continue;
    const size_t start = text.find_first_not_of(' ', word.size());
    const View credential = up_to(skip(text, start), kStops);
    if (!credential.empty()) return first(text, start + credential.size());
  }
  return word;
}

// The value that follows a secret's name, as in `=x`, `": "x y"` or, after a flag, ` x`.
View labelled_value(View rest, bool is_flag) {
  if (at(rest, 0) == '\\' && is_quote(at(rest, 1))) rest = skip(rest, 1);
  if (is_quote(at(rest, 0))) rest = skip(rest, 1);
  const View gap = leading(rest, is_blank);
  rest = skip(rest, gap.size());
  const View sign = starts_with(rest, ">") ? View() : leading(rest, is_sign);
  const bool assigns =
      sign.empty() ? is_flag && !gap.empty() && !starts_with(rest, "--") : is_flag || !starts_with(sign, "::");
  if (!assigns) return {};
  rest = skip(rest, sign.size());
  const bool is_comparison = sign == "==" && is_blank(at(rest, 0));
  rest = skip(rest, leading(rest, is_blank).size());
  View value;
  return find_quoted_value(rest, value) || is_comparison ? value : bare_value(rest);
}

View next_labelled_value(View text, size_t& position) {
  for (; position < text.size(); ++position) {
    const View name = leading(skip(text, position), is_name_character);
    position += name.size();
    if (name.empty() || !is_secret_label(name)) continue;
    const View value = labelled_value(skip(text, position), starts_with(name, "-"));
    if (value.empty()) continue;
    position = value.data() + value.size() - text.data();
    return value;
  }
  return {};
}

// One rule's way through a text.
struct Search {
  View (*next)(View text, size_t& position);
  size_t position = 0;
  View found = {};
};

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

// Callers ask about context keys and variables alike, so both of the names that are harmless in one are let through.
bool is_secret_name(View name) {
  return name != names::kSampleContextKey && name != names::kWorkingDirectoryVariable && is_secret_label(name);
}

// Each rule looks at the original text, and each stretch that their findings cover becomes one mask. So no rule can
// hide a secret from another.
void mask(View text, Text& masked) {
  if (known_overflowed) return static_cast<void>(masked.add(kMask));
  sort_known();
  Search searches[] = {{next_known},       {next_user_info},     {next_token}, {next_introduced_token},
                       {next_private_key}, {next_labelled_value}};
  for (Search& search : searches) search.found = search.next(text, search.position);
  const auto start_of = [text](const Search& search) -> size_t {
    return search.found.empty() ? text.size() : search.found.data() - text.data();
  };
  const auto is_earlier = [&](const Search& one, const Search& other) { return start_of(one) < start_of(other); };
  size_t done = 0;
  while (!masked.full()) {
    Search& search = *std::min_element(std::begin(searches), std::end(searches), is_earlier);
    const size_t start = start_of(search);
    masked.add(skip(first(text, start), done));
    if (search.found.empty()) break;
    if (start > done || done == 0) masked.add(kMask);
    done = std::max(done, start + search.found.size());
    search.found = search.next(text, search.position);
  }
}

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
