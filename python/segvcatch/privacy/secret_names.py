"""What secrets are called, and what they look like. docs/privacy.md states the rules.

The capture is built from this file, so it imports nothing. csrc/dump/secret*.cpp and this package both apply it.
"""

MASK = "***"

# A name is split into words at each character that is no letter, and where camel case starts a word. Case is ignored.
NAME_CHARACTERS = 255  # only so many are looked at, from the end
NAME_PARTS = ("password", "passwd", "passphrase", "secret", "credential", "apikey", "accesskey", "privatekey")
NAME_ENDINGS = ("token", "authorization", "cookie", "signature", "userpwd")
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
# Before a last word "token", these name a piece of a language model's text.
DATA_TOKEN_KINDS = ("bos", "eos", "pad", "unk", "sep", "cls", "mask", "stop", "special", "next", "per")
WEBDATASET_KEY = "__key__"  # never a secret
# Each of these is a secret's name in text, as in `?key=…` and `UID=…;PWD=…`, and harmless in one other place.
SAMPLE_CONTEXT_KEY = "key"
WORKING_DIRECTORY_VARIABLE = "PWD"

WEBHOOK_VARIABLE = "SEGVCATCH_NOTIFY_URL"  # a secret, since whoever has the URL can post to it

# A shorter value of a secret variable, such as "1" or "true", would match innocent text.
SHORTEST_KNOWN_SECRET = 6
LONGEST_URL_PASSWORD = 200  # of one with a slash in it
CUT_MARK = "..."  # ends a text that was cut short, perhaps before the @ that would show a password

# The value that follows a name.
AUTHORIZATION_SCHEMES = ("bearer", "basic", "token", "apikey", "bot")
# These mostly name something else, so a plain word after one stays: key="label".
WEAK_NAMES = ("key", "signature", "login")
LONGEST_PLAIN_WORD = 9  # in lower-case letters. Underscores may join such words.
SHORTEST_LOOSE_VALUE = 6  # that no = or : ties to the name, as in PASSWORD 'x'; also of a number in code
SHORTEST_INNER_LITERAL = 4  # in the expression that is assigned to the name. A shorter one is a separator or a mode.
SHORTEST_OPAQUE_LITERAL = 12  # the same after a weak name, where it must also have a digit and no blank
HARMLESS_VALUES = ("None", "True", "False", "null", "true", "false", "lambda", "%s")
CODE_PREFIXES = ("args.", "self.", "cfg.", "config.", "os.")  # of an unquoted value that only refers to a secret
# A program, and the word after which it takes a secret.
PROGRAM_FLAGS = (
    *("curl -u", "curl --user", "login -p", "mariadb -p", "mongosh -p", "mysql -p", "mysqldump -p", "redis-cli -a"),
    *("sshpass -p", "unzip -P", "wandb login", "zip -P"),
)
LOGIN_FUNCTIONS = ("login", "authenticate")
# How the names of functions start whose first argument says where a secret is, or what to do with it.
LOOKUP_FUNCTIONS = (
    *("get", "has", "read", "load", "fetch", "find", "pop", "open", "input", "Path", "encode", "decode", "split"),
    *("itemgetter", "attrgetter"),
)
C_STRING_CALLS = ("cpy(", "cmp(")  # as in strcpy(password, "x")
C_OPTION_PREFIX = "CURLOPT_"
# These stand for a secret's name that came shortly before: add_argument("--password", default="x").
STAND_IN_NAMES = ("default", "value")
NEARBY_CHARACTERS = 80
BLOCK_KEYWORDS = ("if ", "elif ", "while ", "for ", "with ", "case ")  # their colon assigns nothing

# How the character that starts a terminal's escape sequence is spelled after a backslash, and the one that may end it.
ESCAPE_SPELLINGS = ("x1b", "x1B", "033", "u001b", "u001B")
BELL_SPELLINGS = ("x07", "007", "u0007", "a")

# A token is a word of letters, digits, _ and -, with any such words that dots join to it.
TOKEN_CHARACTERS = 16
# After these come at least TOKEN_CHARACTERS more characters.
TOKEN_PREFIXES = (
    *("github_pat_", "glpat-", "sk-", "xoxa-", "xoxb-", "xoxp-", "xoxr-", "xoxs-", "pypi-", "sntrys_", "sntryu_"),
    *("wandb_v1_", "AIza", "AKIA", "ASIA", "eyJ", "xapp-", "nvapi-", "dckr_pat_", "GOCSPX-"),
)
# These also start ordinary names, such as hf_datasets_cache_v2, so TOKEN_CHARACTERS letters and digits in a row follow.
WEAK_TOKEN_PREFIXES = (
    *("hf_", "sk_", "rk_live_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "xoxb", "xoxp", "gsk_", "npm_", "xai-", "r8_"),
    *("glsa_", "whsec_"),
)
# What follows these is a credential if it has at least SHORTEST_INTRODUCED_TOKEN characters of base64 or of a URL.
TOKEN_INTRODUCTIONS = ("Bearer ", "bearer ", "ya29.", "hooks.slack.com/services/", "discord.com/api/webhooks/")
SHORTEST_INTRODUCED_TOKEN = 8
PEM_START = "-----BEGIN "
PEM_PRIVATE_KEY = "PRIVATE KEY-----"
PEM_HEADER_CHARACTERS = 48  # a private key's first line is no longer. All that follows it is masked.
