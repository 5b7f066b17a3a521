"""How a saved call's file begins. The capture is built from this file, so it imports nothing of segvcatch."""

# The first line is the signature and the dump's id, and the second is the summary. Both are padded with spaces.
SIGNATURE = "segvcatch saved call 1 "
SUMMARY_AT = 64
HEADER_BYTES = 1024
# The summary starts with one of these.
SAVED = "saved: "
NOT_SAVED = "not saved: "
