"""What secrets are called, and what they look like. docs/privacy.md states the rules.

The capture is built from this file, so it imports nothing. csrc/dump/secrets.cpp and secrets.py both apply it.
"""

MASK = "***"

# A name is split into words at each character that is no letter, and where camel case starts a word. Case is ignored.
NAME_CHARACTERS = 255  # only so many are looked at, from the end
NAME_PARTS = ("password", "passwd", "passphrase", "secret", "credential", "apikey", "accesskey", "privatekey")
NAME_ENDINGS = ("token", "authorization", "cookie", "signature")
LAST_WORDS = ("key", "pass", "pwd", "pw", "pat", "auth", "dsn", "sig", "jwt", "bearer")
# Before "key", these make a secret's name wherever they stand, as in SSH_KEY_B64.
SECRET_KEY_KINDS = (
    *("access", "account", "api", "auth", "aws", "encryption", "license", "master", "openai", "private", "signing"),
    *("ssh", "wandb"),
)
# Before a last word "key", these name the input that crashed, which is what the context is for. A variable or a flag
# must have no other word: SAMPLE_KEY is data, but REDIS_CACHE_KEY opens a server.
DATA_KEY_KINDS = (
    *("sample", "shard", "object", "row", "record", "item", "batch", "image", "label", "text", "input", "cache"),
    *("sort", "partition"),
)
# The same, but never in a variable or a flag: Azure calls a credential PRIMARY_KEY, and a DATA_KEY decrypts.
AMBIGUOUS_KEY_KINDS = ("primary", "data")
WEBDATASET_KEY = "__key__"  # never a secret
# Each of these is a secret's name in text, as in `?key=…` and `UID=…;PWD=…`, and harmless in one other place.
SAMPLE_CONTEXT_KEY = "key"
WORKING_DIRECTORY_VARIABLE = "PWD"

WEBHOOK_VARIABLE = "SEGVCATCH_NOTIFY_URL"  # a secret, since whoever has the URL can post to it

# A shorter value of a secret variable, such as "1" or "true", would match innocent text.
SHORTEST_KNOWN_SECRET = 6
LONGEST_URL_PASSWORD = 200  # of one with a slash in it
AUTHORIZATION_SCHEMES = ("bearer", "basic", "token")

# A token is a word of letters, digits, _ and -, with any such words that dots join to it.
TOKEN_CHARACTERS = 16
# After these come at least TOKEN_CHARACTERS more characters.
TOKEN_PREFIXES = (
    *("github_pat_", "glpat-", "sk-", "xoxa-", "xoxb-", "xoxp-", "xoxr-", "xoxs-", "pypi-", "sntrys_", "sntryu_"),
    *("wandb_v1_", "AIza", "AKIA", "ASIA", "eyJ"),
)
# These also start ordinary names, such as hf_datasets_cache_v2, so TOKEN_CHARACTERS letters and digits in a row follow.
WEAK_TOKEN_PREFIXES = ("hf_", "sk_", "rk_live_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "xoxb", "xoxp")
# What follows these is a credential if it has at least SHORTEST_INTRODUCED_TOKEN characters of base64 or of a URL.
TOKEN_INTRODUCTIONS = ("Bearer ", "bearer ", "hooks.slack.com/services/")
SHORTEST_INTRODUCED_TOKEN = 8
PEM_START = "-----BEGIN "
PEM_PRIVATE_KEY = "PRIVATE KEY-----"
PEM_HEADER_CHARACTERS = 48  # a private key's first line is no longer. All that follows it is masked.
