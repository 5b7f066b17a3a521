#include "dump/secret_labels.h"

#include <optional>

namespace segvcatch::secrets {
namespace {

constexpr size_t kMaxBackslashes = 15;  // before a quote, in a repr four deep

bool is_blank(char c) { return c == ' ' || c == '\t'; }
bool is_space(char c) { return is_among(c, " \t\r\n"); }
bool is_quote(char c) { return c == '"' || c == '\''; }
bool is_identifier_character(char c) { return is_alphanumeric(c) || c == '_'; }
bool is_name(View text) { return !text.empty() && leading(text, is_name_character).size() == text.size(); }

View last_part(View name) { return skip(name, name.rfind('.') + 1); }
View without_trailing(View text, View characters) { return first(text, text.find_last_not_of(characters) + 1); }

bool equals_in_any_case(View text, View lower) {
  return std::equal(text.begin(), text.end(), lower.begin(), lower.end(),
                    [](char c, char l) { return to_lower(c) == l; });
}

template <typename Words>
bool is_one_in_any_case(View text, const Words& words) {
  return std::any_of(std::begin(words), std::end(words), [text](View word) { return equals_in_any_case(text, word); });
}

bool is_program(View name) {
  return std::any_of(std::begin(names::kProgramFlags), std::end(names::kProgramFlags),
                     [name](View row) { return at(row, name.size()) == ' ' && starts_with(row, name); });
}

bool is_plain(View value) {
  for (View rest = value; !rest.empty();) {
    const View word = take_until(rest, '_');
    if (word.size() > names::kLongestPlainWord || leading(word, is_lower).size() != word.size()) return false;
  }
  return !is_secret_label(value);
}

bool is_opaque(View value) {
  return value.size() >= names::kShortestOpaqueLiteral && std::any_of(value.begin(), value.end(), is_digit) &&
         value.find_first_of(" {") == View::npos;
}

struct Literal {
  View contents;
  size_t after;
};

// The size of a quote and the backslashes that escape it, or 0.
size_t quote_size(View text) {
  const size_t slashes = leading(first(text, kMaxBackslashes), is_backslash).size();
  return is_quote(at(text, slashes)) ? slashes + 1 : 0;
}

// The size of a shell's quote within quotes, '"'"' or '\'', with any backslashes that a repr has added, or 0.
size_t shell_quote_size(View text) {
  if (at(text, 0) != '\'') return 0;
  const bool is_escaped = at(text, 1) == '\\' && at(text, quote_size(skip(text, 1))) == '\'';
  size_t size = 1;
  for (const char expected : is_escaped ? View("''") : View(R"("'"')")) {
    const size_t next = quote_size(skip(text, size));
    size += next;
    if (next == 0 || text[size - 1] != expected) return 0;
  }
  return size;
}

// The string that starts at `position`. Its quotes may be escaped, as in the repr of a repr. It may have no end.
std::optional<Literal> literal_at(View text, size_t position) {
  position += leading(first(skip(text, position), 3), [](char c) { return is_among(c, "bBfFrRuUL8$"); }).size();
  const size_t opening = quote_size(skip(text, position));
  if (opening == 0) return std::nullopt;
  const size_t slashes = opening - 1;
  const View rest = skip(text, position + slashes);
  const View quote = first(rest, slashes == 0 && at(rest, 1) == rest[0] && at(rest, 2) == rest[0] ? 3 : 1);
  const size_t start = position + slashes + quote.size();
  for (position = start; (position = text.find(quote, position)) != View::npos;) {
    const View contents = skip(first(text, position), start);
    const size_t run = contents.size() - without_trailing(contents, "\\").size();
    const size_t within = shell_quote_size(skip(text, position));
    if (within == 0 && run % (2 * opening) == slashes) {
      return Literal{first(contents, contents.size() - slashes), position + quote.size()};
    }
    position += std::max<size_t>(within, 1);
  }
  return Literal{skip(text, start), text.size()};
}

bool ends_word(View rest) {
  constexpr size_t kLongestParameter = 40;
  if (is_among(rest[0], "\"'`")) return !is_alphanumeric(at(rest, 1));
  if (rest[0] != '&') return is_space(rest[0]);
  const size_t size = leading(first(skip(rest, 1), kLongestParameter), is_name_character).size();
  return size > 0 && at(rest, 1 + size) == '=';
}

// Whether a quoted name after `before` is a call's first argument.
bool opens_call(View before) {
  if (before.empty() || !is_quote(before.back())) return false;
  before = without_trailing(first(before, before.size() - 1), "\\");
  before = first(before, before.size() - (ends_with(before, "b") ? 1 : 0));
  return ends_with(before, "(") && is_identifier_character(at(before, before.size() - 2));
}

// A secret's name, and what parts it from its value.
struct Label {
  size_t start;
  View name;
  bool is_flag;
  bool is_weak;
  bool stands_in;
  bool is_quoted = false;
  bool has_gap = false;
  View sign = {};
  size_t value = 0;

  void read_separator(View text) {
    View rest = skip(text, start + name.size());
    is_quoted = quote_size(rest) > 0;
    rest = skip(rest, quote_size(rest));
    const size_t index = at(rest, 0) == '[' ? 1 + leading(skip(rest, 1), is_identifier_character).size() : 0;
    if (at(rest, index) == ']') rest = skip(rest, index + 1);
    has_gap = is_blank(at(rest, 0));
    rest = skip(rest, leading(rest, is_blank).size());
    if (is_among(at(rest, 0), "=:")) sign = leading(rest, [](char c) { return is_among(c, "=:>"); });
    if (starts_with(rest, "!=")) sign = first(rest, 2);
    if (starts_with(rest, ",")) sign = first(rest, 1);
    rest = skip(rest, sign.size());
    value = text.size() - rest.size() + leading(rest, is_blank).size();
  }
};

enum class Kind : uint8_t { kText, kLiteral, kCode };
enum class Extent : uint8_t { kCall, kArgument, kStatement };

// One pass over a text, a line of code, or the contents of a literal.
class Scan {
 public:
  Scan(const Marks& marks, View text, Kind kind) : marks_(marks), text_(text), kind_(kind) {}

  void run_text() {
    for (size_t position = 0; position < text_.size();) {
      const View name = leading(from(position), is_name_character);
      if (!name.empty()) after_name(position, name);
      // A value may end with the next secret's name: credentials=Login(password='x').
      position = std::max(position + std::max<size_t>(name.size(), 1),
                          hidden_end_ - std::min(hidden_end_, names::kNearbyCharacters));
    }
  }

  void run_code() {
    first_bracket_ = text_.find_first_of("({");
    if (prefix_size(from(leading(text_, is_blank).size()), names::kBlockKeywords) > 0) block_colon_ = text_.find(':');
    for (size_t position = 0; position < text_.size();) {
      if (starts_comment(position)) return Scan(marks_, from(position), Kind::kText).run_text();
      if (const std::optional<Literal> literal = literal_at(text_, position)) {
        Scan contents(marks_, literal->contents, Kind::kLiteral);
        contents.run_text();
        if (contents.lacks_value_) hide_added_literal(literal->after);
        if (is_name(literal->contents)) after_name(start_of(literal->contents), literal->contents);
        position = literal->after;
      } else {
        const View name = leading(from(position), is_name_character);
        if (!name.empty()) after_name(position, name);
        position += std::max<size_t>(name.size(), 1);
      }
    }
  }

 private:
  bool is_code() const { return kind_ == Kind::kCode; }
  View from(size_t position) const { return skip(text_, position); }
  View between(size_t start, size_t end) const { return skip(first(text_, end), start); }
  View before(const Label& label) const { return last(first(text_, label.start), names::kNearbyCharacters); }
  size_t start_of(View part) const { return part.data() - text_.data(); }
  size_t end_of(View part) const { return start_of(part) + part.size(); }

  void hide_value(View value) {
    marks_.hide(value);
    hidden_end_ = end_of(value);
  }

  // Two slashes divide in Python, but not after the end of a statement.
  bool starts_comment(size_t position) const {
    const View rest = from(position);
    const bool follows_statement = is_among(at(text_, position - 1), ";,{})");
    return starts_with(rest, "#") || starts_with(rest, "/*") ||
           (follows_statement && starts_with(skip(rest, leading(rest, is_blank).size()), "//"));
  }

  size_t after_spaces(size_t position) const {
    return position + leading(from(position), [](char c) { return c == ' '; }).size();
  }

  void hide_added_literal(size_t position) {
    if (is_among(at(text_, after_spaces(position)), "+%")) position = after_spaces(after_spaces(position) + 1);
    if (const auto literal = literal_at(text_, position)) hide_value(literal->contents);
  }

  // The first flag that is known to give the last program a secret, and that `name` is or has joined to its value.
  View find_programs_flag(View name) const {
    for (View flag : names::kProgramFlags) {
      if (program_.empty() || take_until(flag, ' ') != program_) continue;
      if (name == flag || (flag.size() == 2 && starts_with(name, flag))) return flag;
    }
    return {};
  }

  void after_name(size_t start, View name) {
    const View flag = find_programs_flag(name);
    const bool is_programs_flag = !flag.empty();
    if (is_programs_flag || is_program(name)) program_ = is_programs_flag ? View() : name;
    if (is_programs_flag && name != flag)
      return hide_value(between(start + flag.size(), word_end(start + flag.size())));
    const View function = last_part(name);
    const bool is_weak = is_one_in_any_case(function, names::kWeakNames);
    if (is_among(at(text_, start + name.size()), "({")) {
      if (is_one_of(function, names::kLoginFunctions) || (!is_weak && is_secret_label(function))) {
        hide_in_expression(start, Extent::kCall);
      }
      return;
    }
    const bool stands_in = is_one_of(name, names::kStandInNames) && start < std::max(stand_in_end_, expression_end_);
    if (!is_programs_flag && !stands_in && !is_secret_label(name)) return;
    Label label = {start, name, is_programs_flag || starts_with(name, "-"), is_weak, stands_in};
    label.read_separator(text_);
    after_label(label);
  }

  void after_label(const Label& label) {
    if (label.sign == ",") return after_comma(label);
    if (label.sign.empty() && (!label.is_flag || !label.has_gap || label.is_quoted || is_code())) {
      const bool may_have_value = label.is_flag || !(label.is_quoted || label.is_weak || label.stands_in);
      if (label.has_gap && may_have_value) hide_loose_literal(label, label.value, false);
      return;
    }
    if (label.sign.empty() && starts_with(from(label.value), "--")) return;
    const bool opens_block = end_of(label.name) == block_colon_;
    if (label.is_flag || !(starts_with(label.sign, "::") || opens_block)) after_sign(label);
  }

  void after_comma(const Label& label) {
    const bool is_c_pair = is_code() && (ends_with_any(before(label), names::kCStringCalls) ||
                                         starts_with(label.name, names::kCOptionPrefix));
    if (!(label.is_quoted || is_c_pair) || (label.is_weak && !label.is_flag) || label.stands_in)
      return hide_bare_item(label);
    stand_in_end_ = end_of(label.name) + names::kNearbyCharacters;
    const size_t position = label.value + leading(from(label.value), is_space).size();
    hide_loose_literal(label, position, is_c_pair || opens_call(before(label)));
  }

  // Of a list that is printed without quotes.
  void hide_bare_item(const Label& label) {
    if (!label.is_flag || is_code() || !(ends_with(before(label), "[") || ends_with(before(label), ", "))) return;
    if (label.value < bare_item_end_ || starts_with(from(label.value), "--")) return;
    bare_item_end_ = word_end(label.value);
    const View item = between(label.value, bare_item_end_);
    if (is_among(at(item, item.size() - 1), ",]")) hide_value(first(item, item.size() - 1));
  }

  void after_sign(const Label& label) {
    const bool spares_word = label.is_weak && !is_among(at(text_, label.start - 1), "?&");
    const bool compares = label.sign == "!=" || (label.sign == "==" && (is_code() || end_of(label.sign) < label.value));
    const std::optional<Literal> literal = literal_at(text_, label.value);
    if (literal && !(spares_word && is_plain(literal->contents))) hide_value(literal->contents);
    if (compares || label.stands_in) return;
    if (is_code() && label.is_weak) {
      hide_in_expression(label.value, Extent::kArgument, true);
    } else if (is_code()) {
      const View digits = leading(from(label.value), is_digit);
      if (digits.size() >= names::kShortestLooseValue) marks_.hide(digits);
      const bool is_statement = label.has_gap && label.sign == "=" && label.start < first_bracket_;
      hide_in_expression(label.value, is_statement ? Extent::kStatement : Extent::kArgument);
    } else if (!literal) {
      hide_bare_value(label, spares_word);
    }
  }

  // A literal that only a comma or a blank parts from the name. It may as well be the next name of a list.
  void hide_loose_literal(const Label& label, size_t position, bool is_sure) {
    const std::optional<Literal> literal = literal_at(text_, position);
    if (!literal) return;
    const View value = literal->contents;
    if (starts_with(value, "--") || (value.size() == 2 && value[0] == '-' && is_letter(value[1]))) return;
    if (!label.is_flag && label.start < std::max(hidden_end_, expression_end_))
      return;  // a secret that reads like a name
    const bool is_likely =
        value.size() >= names::kShortestLooseValue && !is_among(value[0], " ,)]}") && !is_plain(value);
    if (label.is_flag ? label.is_weak && is_plain(value) : !is_sure && !is_likely) return;
    hide_value(value);
    if (is_code()) hide_in_expression(position, Extent::kArgument);
  }

  size_t word_end(size_t start) const {
    size_t end = start;
    while (end < text_.size() && !ends_word(from(end))) end += starts_with(from(end), "\\ ") ? 2 : 1;
    return start + without_trailing(between(start, end), "\\").size();
  }

  bool refers_to_a_secret(View word, View name) const {
    const bool is_field = word == "{" || (starts_with(word, "{") && is_name(skip(word, 1)));
    const bool is_reference = prefix_size(word, names::kCodePrefixes) > 0 || last_part(word) == last_part(name);
    return (kind_ == Kind::kLiteral && is_field) || is_one_of(word, names::kHarmlessValues) ||
           (is_reference && is_name(word));
  }

  // An item of a command's list is one value, whatever it holds.
  size_t item_end(const Label& label, size_t end) const {
    size_t close = kind_ == Kind::kLiteral ? text_.size() : end;
    if (label.start > 0) {
      const auto item = literal_at(text_, without_trailing(first(text_, label.start - 1), "\\").size());
      close = item ? end_of(item->contents) : end;
    }
    const View rest = between(end, close);
    return end + first(rest, rest.find(" -")).size();
  }

  void hide_bare_value(const Label& label, bool spares_word) {
    const size_t callee_end = label.value + leading(from(label.value), is_name_character).size();
    const size_t brackets = leading(from(callee_end), [](char c) { return is_among(c, "([{"); }).size();
    if (brackets > 0 && literal_at(text_, callee_end + brackets)) return hide_in_expression(label.value, Extent::kCall);
    size_t end = word_end(label.value);
    View word = without_trailing(between(label.value, end), ",;)]}");
    lacks_value_ = label.value == text_.size() || between(label.value, end) == "%s";
    if (is_one_in_any_case(word, names::kAuthorizationSchemes) && end_of(word) == end && word != label.name) {
      const size_t credential = after_spaces(end);
      if (word_end(credential) > credential) {
        end = word_end(credential);
        word = {};
      }
    }
    if (refers_to_a_secret(word, label.name) || (spares_word && !word.empty() && is_plain(word))) return;
    constexpr View kCookie = "cookie";
    const bool is_cookie = equals_in_any_case(last(label.name, kCookie.size()), kCookie);
    while (is_cookie && end > label.value && starts_with(from(end - 1), "; ")) end = word_end(end + 1);
    const bool is_item = label.is_flag || ends_with(before(label), ", '") || ends_with(before(label), ", \"");
    if (is_item && label.sign == "=") end = item_end(label, end);
    hide_value(between(label.value, end));
    if (!starts_with(from(end), " = ")) return;
    if (const auto literal = literal_at(text_, end + 3)) hide_value(literal->contents);  // the word was an annotation
  }

  // Hides the literals up to the expression's end, but for those that are keys or have a name of their own.
  void hide_in_expression(size_t position, Extent extent, bool is_weak = false) {
    size_t& end = is_weak ? weak_end_ : expression_end_;
    if (position < std::max(end, expression_end_)) return;
    int depth = 0;
    bool is_key = false;
    View callee;
    while (position < text_.size() && callee != "lambda") {
      const char character = text_[position];
      const char previous = at(text_, position - 1);
      const View name = leading(from(position), is_name_character);
      if (const std::optional<Literal> literal = literal_at(text_, position)) {
        position = literal->after;
        is_key |= depth > 0 && (previous == '=' || at(text_, position) == ':');
        const View value = literal->contents;
        if (!is_key && (is_weak ? is_opaque(value) : value.size() >= names::kShortestInnerLiteral)) marks_.hide(value);
        is_key = false;
        callee = {};
        continue;
      }
      is_key = (character == '(' && prefix_size(last_part(callee), names::kLookupFunctions) > 0) ||
               (character == '[' && (!callee.empty() || is_among(previous, ")]")));
      depth += static_cast<int>(is_among(character, "([{")) - static_cast<int>(is_among(character, ")]}"));
      const bool is_over =
          extent == Extent::kCall ? is_among(character, ")]}") : character == ',' && extent == Extent::kArgument;
      if (depth < 0 || is_among(character, "\n#;") || (depth == 0 && is_over)) break;
      callee = name;
      position += std::max<size_t>(name.size(), 1);
    }
    end = position;
  }

  const Marks& marks_;
  const View text_;
  const Kind kind_;
  View program_;
  size_t first_bracket_ = View::npos;
  size_t block_colon_ = View::npos;  // that ends an `if` or the like
  // Names before these places need no second look, which keeps the time linear.
  size_t hidden_end_ = 0;
  size_t expression_end_ = 0;
  size_t weak_end_ = 0;
  size_t bare_item_end_ = 0;
  size_t stand_in_end_ = 0;
  bool lacks_value_ = false;  // it ends with a secret's name, as in "?token=" + "x"
};

}  // namespace

// A line that a traceback quotes is code.
void hide_labelled_values(const Marks& marks, bool is_source) {
  if (is_source) return Scan(marks, marks.text, Kind::kCode).run_code();
  View unscanned = marks.text;
  View previous;
  for (View rest = marks.text; !rest.empty();) {
    const View line = take_until(rest, '\n');
    const View margin = first(previous, previous.find("File \""));
    if (contains(skip(previous, margin.size() + View("File \"").size()), "\", line ") && starts_with(line, margin) &&
        starts_with(skip(line, margin.size()), "  ")) {
      const size_t start = line.data() - unscanned.data();
      Scan(marks, first(unscanned, start), Kind::kText).run_text();
      Scan(marks, skip(line, margin.size() + 2), Kind::kCode).run_code();
      unscanned = skip(unscanned, start + line.size());
    }
    previous = line;
  }
  Scan(marks, unscanned, Kind::kText).run_text();
}

}  // namespace segvcatch::secrets
