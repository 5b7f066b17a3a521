// Keeps secrets out of the dump. docs/privacy.md states the rules. It may be used in a signal handler, by
// one thread at a time. privacy/masking.py applies the same rules, from the same data, to a dump that is read.
#pragma once

#include "safe/text.h"
#include "shared/secret_names.h"

namespace segvcatch::secrets {

constexpr View kMask = shared::secret_names::kMask;

// Whether a variable, key or flag of this name probably holds a secret.
bool is_secret_name(View name);

// Adds `text` to `masked`, less passwords in URLs, the values of secret names, tokens of well-known shapes and
// whatever was given to `remember`.
void mask(View text, Text& masked);
// The same for a line of code, in which only a literal or a comment can hold a secret.
void mask_source(View line, Text& masked);

void forget_all();
// A value that `mask` is to hide wherever it appears. It must stay in place. Past 65,536 calls, `mask`
// hides every text whole.
void remember(View secret);

// Raw memory holds stale pieces of strings. This overwrites every run of 8 bytes that also occurs in the text
// given to `set_private_text`, which must stay in place. No address looks like 8 bytes of text.
// The first 262,144 different runs count, so the most private text comes first.
void set_private_text(View text);
void scrub(char* bytes, size_t size);

}  // namespace segvcatch::secrets
