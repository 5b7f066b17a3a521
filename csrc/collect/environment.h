// The process's environment and command line, copied by safe reads.
#pragma once

#include "safe/text.h"

namespace segvcatch::environment {

// Also tells dump/secrets.h what to hide.
void load();

View get(View name);  // empty if unset

// NAME=value entries and arguments, each followed by a NUL. The arguments are masked.
View variables();
View command_line();

// Whether the dump records this variable.
bool is_listed(View name);

}  // namespace segvcatch::environment
