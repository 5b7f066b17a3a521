// Text from the program, made safe for a terminal.
#pragma once

#include "safe/text.h"

namespace segvcatch {

// Spells control characters and bytes that are not UTF-8 as escapes.
Text& add_printable(Text& out, View text);
// The same, quoted where a shell needs it, since the line is there to be pasted.
Text& add_shell_word(Text& out, View word);

}  // namespace segvcatch
