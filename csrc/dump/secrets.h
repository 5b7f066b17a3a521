// Keeps secrets out of the dump. docs/privacy.md states the rules. It may be used in a signal handler.
#pragma once

#include "safe/text.h"

namespace segvcatch::secrets {

constexpr View kMask = "***";

// Whether a variable, key or flag of this name probably holds a secret.
bool is_secret_name(View name);

// Adds `text` to `masked`, less passwords in URLs, the values of secret names, tokens of well-known shapes and
// whatever was given to `remember`.
void mask(View text, Text& masked);

void forget_all();
// A value that `mask` is to hide wherever it appears. It must stay in place.
void remember(View secret);

// Raw memory holds stale pieces of strings. This overwrites every run of 8 bytes that also occurs in the text
// given to `set_private_text`, which must stay in place. No address looks like 8 bytes of text.
void set_private_text(View text);
void scrub(char* bytes, size_t size);

}  // namespace segvcatch::secrets
