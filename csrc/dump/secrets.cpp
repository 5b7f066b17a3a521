#include "dump/secrets.h"

namespace segvcatch::secrets {
namespace {

constexpr size_t kRun = sizeof(uint64_t);
constexpr size_t kMaxPrivateText = 1 << 18;

List<View, 256> remembered;
View private_text;
uint32_t run_table[2 * kMaxPrivateText];  // open addressing; each entry is a run's position plus one
size_t run_table_size;                    // only as much as the text needs, to touch few pages

bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
bool is_alphanumeric(char c) { return is_upper(c) || (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9'); }
bool is_name_character(char c) { return is_alphanumeric(c) || c == '_' || c == '-' || c == '.'; }

View leading_name(View text) {
  return first(text, std::find_if_not(text.begin(), text.end(), is_name_character) - text.begin());
}

// "--wandbApi-key" becomes "wandb api key".
void split_into_words(View name, Text& words) {
  char previous = ' ';
  for (const char c : name) {
    const bool starts_word = !is_alphanumeric(previous) || (is_upper(c) && !is_upper(previous));
    if (is_alphanumeric(c)) words.add(starts_word && words.size() > 0 ? " " : "").add(static_cast<char>(c | ' '));
    previous = c;
  }
}

bool looks_like_token(View word) {
  constexpr const char* kStarts[] = {"hf_",  "sk-",  "sk_",  "ghp_", "gho_", "ghs_",  "github_pat_", "glpat-",
                                     "xoxb", "xoxp", "AKIA", "ASIA", "AIza", "pypi-", "sntrys_",     "eyJ"};
  constexpr size_t kShortest = 20;
  const auto is_start = [word](const char* start) { return starts_with(word, start); };
  // A name such as hf_datasets_cache_v2 has no long run of letters and digits.
  size_t run = 0;
  size_t longest = 0;
  for (const char c : word) longest = std::max(longest, run = is_alphanumeric(c) ? run + 1 : 0);
  return word.size() >= kShortest && longest >= 16 && std::any_of(std::begin(kStarts), std::end(kStarts), is_start);
}

// Masks the value that follows a secret's name, as in `=x`, `": "x y"` or, after a flag, ` x`. Returns the rest.
View mask_value(View rest, bool after_flag, Text& masked) {
  const View gap = first(rest, rest.find_first_not_of("\"' =:"));
  const bool assigns = gap.find_first_of("=:") != View::npos || (after_flag && starts_with(gap, " "));
  View value = skip(rest, gap.size());
  if (!assigns || value.empty() || starts_with(value, "--")) return rest;
  const bool quoted = gap.back() == '"' || gap.back() == '\'';
  for (const View scheme : {"Bearer ", "Basic "}) {
    if (starts_with(value, scheme)) value = skip(value, scheme.size());
  }
  masked.add(gap).add(kMask);
  return skip(value, quoted ? value.find(gap.back()) : value.find_first_of(" \t\n&\"'"));
}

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

bool is_secret_name(View name) {
  constexpr const char* kAnywhere[] = {"secret", "password", "passwd", "passphrase", "credential", "apikey"};
  constexpr const char* kLastWords[] = {"auth", "authorization", "bearer",   "cookie", "dsn", "pass",
                                        "pw",   "sig",           "signature"};
  constexpr const char* kKindsOfKey[] = {"access", "account", "api",     "auth",    "aws", "encryption", "license",
                                         "master", "openai",  "private", "signing", "ssh", "wandb"};
  TextBuffer<256> buffer;
  split_into_words(name, buffer);
  const View words = buffer.view();
  const View last = skip(words, words.rfind(' ') + 1);
  if (ends_with(last, "token") || is_one_of(last, kLastWords)) return true;
  // A sample's key is what the user wants to see, so "key" alone counts only in a flag or a variable's name.
  if (last == "key" && (starts_with(name, "-") || ends_with(name, "KEY"))) return true;
  View previous;
  for (View rest = words; !rest.empty();) {
    const View word = take_until(rest, ' ');
    if (word == "key" && is_one_of(previous, kKindsOfKey)) return true;
    previous = word;
  }
  return std::any_of(std::begin(kAnywhere), std::end(kAnywhere),
                     [=](const char* part) { return contains(words, part); });
}

void mask(View text, Text& masked) {
  while (!text.empty() && !masked.full()) {
    const View* known =
        std::find_if(remembered.begin(), remembered.end(), [=](View s) { return starts_with(text, s); });
    const View name = leading_name(text);
    if (known != remembered.end() || looks_like_token(name)) {
      masked.add(kMask);
      text = skip(text, known != remembered.end() ? known->size() : name.size());
    } else if (starts_with(text, "://")) {
      masked.add("://");
      text = skip(text, 3);
      const size_t user_end = first(text, text.find_first_of("/ \t\n")).rfind('@');
      if (user_end == View::npos) continue;
      masked.add(kMask);
      text = skip(text, user_end);
    } else {
      const View piece = name.empty() ? first(text, 1) : name;
      masked.add(piece);
      text = skip(text, piece.size());
      if (!name.empty() && is_secret_name(name)) text = mask_value(text, starts_with(name, "--"), masked);
    }
  }
}

void forget_all() {
  remembered.clear();
  set_private_text({});
}

void remember(View secret) {
  if (secret.size() >= kRun) remembered.add(secret);
}

void set_private_text(View text) {
  private_text = first(text, kMaxPrivateText);
  for (run_table_size = 1; run_table_size < 2 * private_text.size();) run_table_size *= 2;
  std::fill_n(run_table, run_table_size, 0);
  for (size_t at = 0; at + kRun <= private_text.size(); ++at) {
    const uint64_t run = run_at(private_text.data() + at);
    if (!has_nul(run)) entry_for(run) = static_cast<uint32_t>(at + 1);
  }
}

void scrub(char* bytes, size_t size) {
  size_t hide_until = 0;
  for (size_t at = 0; at < size; ++at) {
    const uint64_t run = at + kRun <= size ? run_at(bytes + at) : 0;
    if (!has_nul(run) && !private_text.empty() && entry_for(run) != 0) hide_until = at + kRun;
    if (at < hide_until) bytes[at] = '*';
  }
}

}  // namespace segvcatch::secrets
