#include "report/terminal_text.h"

#include "dump/json.h"

namespace segvcatch {

Text& add_printable(Text& out, View text) {
  while (!text.empty()) {
    const size_t length = utf8_length(text);
    const auto byte = static_cast<uint8_t>(text[0]);
    const bool is_control =
        byte < ' ' || byte == 0x7f || (length == 2 && byte == 0xc2 && static_cast<uint8_t>(text[1]) < 0xa0);
    length == 0 || is_control ? out.add("\\x").digits(byte, 16, 2) : out.add(first(text, length));
    text = skip(text, length == 0 || is_control ? 1 : length);
  }
  return out;
}

Text& add_shell_word(Text& out, View word) {
  const bool is_plain = word.find_first_of(" !\"#$&'()*;<>?[\\]^`{|}~") == View::npos;
  out.add(is_plain ? "" : "'");
  for (bool is_first = true; !word.empty(); is_first = false)
    add_printable(out.add(is_first ? "" : "'\\''"), take_until(word, '\''));
  return out.add(is_plain ? "" : "'");
}

}  // namespace segvcatch
