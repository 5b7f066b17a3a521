"""One table of examples, for the capture and for the reader. Each § is a secret, and nothing else may be masked."""

import json
import random
import shlex
import subprocess

import pytest

from segvcatch.privacy import secret_names
from segvcatch.privacy.masking import mask_text

SECRET = "Zq8Wm4kT7xRv2Lp"
TOKEN = "hf_" + "aB3" * 11

TEXT = r"""
train --hf-token § --lr 3 --wandb_key=§
db.password='§' x
{"apiKey": "§", "n": 1} {"pw":"§","user":"ann"} "{\"pw\": \"§\"}"
PGPASSWORD=§ psql
postgres://§@db/x https://b.test/k?X-Amz-Signature=§&part=3 https://maps.test/?key=§&q=1
sent Bearer § and Authorization: §
UID=me;PWD=§
token := § and secret == "§"
Command '['login', '--password', '§', '--lr', '3']' returned non-zero exit status 1.
Command '('login', '--api-key', '§')' timed out after 5 seconds
Command '[b'login', b'--token', b'§']' died with <Signals.SIGKILL: 9>.
Command 'login --password § && train' returned non-zero exit status 1.
Command 'login --token="§"' returned non-zero exit status 1.
ran [login, --password, §, --lr, 3] and ['env', 'API_KEY=§', 'train'], with {'token': None}
["login","--password","§","--hf-token=§"]
RuntimeError('[\'login\', \'--password\', \'§\'] failed "badly"')
['mysql', '-u', 'ann', '-p§'] ['sshpass', '-p', '§', 'ssh', '-p', '22'] ['wandb', 'login', '§']
docker login -u ann -p § and curl -u § https://x.test
['aws', 'configure', 'set', 'aws_secret_access_key', '§']
headers=[(b'authorization', b'§'), (b'accept', b'text/html')]
Config(auth=('§', '§'), password=SecretStr('§'), host='example')
environ['API_KEY'] = '§'
CREATE USER ann WITH PASSWORD '§'
b'connecting\nkey=§ now'
\x1b[36mpassword\x1b[0m=\x1b[35m§ x
\033[1mkey\e[0m: \033[1m"§"\033[0m
\\u001b[36mtoken\\u001b[0m \\u001b[1m=\\u001b[0m '§'
--max-tokens 512 --tokenizer gpt2 --token-file /run/token max_tokens=5 sort_keys=True
--use-auth-token --epochs 3 ['--use-auth-token', '--epochs', '3'] ['mkdir', '-p', 'out']
sample_key=shard-7/0012 monkey=1 author=me eos_token='</s>' ms_per_token=3
sorted(rows, key=lambda row: row[0]) with key=len or key='label'
login(token=token, password=args.password, api_key=None)
at::Token::next(int) and a token that is bad: Unexpected token '<'
Assertion `key == 3' failed. Missing key "encoder.0.weight"
columns ['token', 'attention_mask'] and ('key', 'Value 1')
s3://bucket/data@v2/part-1 http://hub:8080/model@main docker://ubuntu:latest
\x1b[31mred\x1b[0m C:\new\table
""".strip().split("\n")

CODE = r"""
login(token="§", user="ann", retries=3)
self.api_key = rb'§'; mode = "train"
password: str = "§"
token: Optional[str] = "§"  # was password=§
def connect(password: str="§", host="db.test"):
secret: str = Field(default="§", title="The title")
get(url, headers={"Authorization": "§", "Accept": "text/html"})
get("https://§@x.test/?token=§", auth=("§", "§"), cert="a.pem")
get(url, auth=HTTPBasicAuth("§", "§"))
os.environ["HF_TOKEN"] = "§"
os.environ.setdefault("password", "§")
token = os.environ.get("HF_TOKEN", "§") or "§"
password = "§" + "§"
user, password = "§", "§"
connect("host=db password=§ port=5")
run(["login", "--password", "§" + "§", "--token=§", "--lr", "0.003"])
os.system("PGPASSWORD=§ psql")
parser.add_argument("--password", type=str, default="§")
ftp.login("§", "§"); client.set_password("§")
wandb.login(key="§"); KEY = bytes.fromhex("§")
os.system("login --password " + "§"); get("https://x.test/?token=%s" % "§")
for row in rows: send({password: "§"})
struct login login = {.password = "§", .host = "db.test"};  // or password=§
if password == "§" and mode == "train":
static const char *password = "§";
char api_key[32] = "§"; /* token: § */
std::string token{u8"§"};
let token: &str = "§";
#define API_KEY "§"
setenv("API_KEY", "§", 1); strcpy(password, "§");
curl_easy_setopt(handle, CURLOPT_USERPWD, "§");
token = sorted(rows, key=len)
rows.sort(key=lambda row: row["name"], reverse=True)
frame.to_hdf(path, key="scores"); key = join(root, "Shard 1")
login(token=token, password=args.password, max_tokens=5, model="llama-3")
token = os.environ["HF_TOKEN"] or os.getenv("OTHER_TOKEN") or open("token.txt", "r").read()
password = getpass("Password: "); name = input("password: ")
get(f"https://x.test/?token={token}&n=3", size // 2, token=mine)
if not token: raise ValueError("there is none")
tokenizer(text, pad_token="<pad>", padding="max_length")
value = get_secret("prod/db"); load(token, "bert-base")
parser.add_argument("--token", "-t", help="what to log in with")
""".strip().split("\n")

COMMAND = ["login", "--password", f"it's \"{SECRET}\\", f"--token=a {SECRET}&b", "--lr", "3"]
# What is left of these is not spelled out.
HIDDEN = [
    *(str(subprocess.CalledProcessError(1, form)) for form in (COMMAND, tuple(COMMAND), shlex.join(COMMAND))),
    *(
        spell(shlex.join(COMMAND).replace("'\"'\"'", quote))
        for quote in ("'\"'\"'", "'\\''")
        for spell in (str, repr, json.dumps, lambda text: repr(repr(text)))
    ),
    repr(repr(COMMAND)),
    json.dumps(COMMAND, indent=2),
    json.dumps(json.dumps(COMMAND)),
    f"x -----BEGIN RSA PRIVATE KEY-----\n{SECRET}",
    f"s3://id:a/{SECRET}@bucket https://me:p@{SECRET}@db cut at postgres://ann:{SECRET}...",
    f"Authorization: Basic {SECRET}\nCookie: a=b; session={SECRET}",
    f'password="""a"{SECRET}""" password=a&{SECRET} password=a\'{SECRET} password: str = "{SECRET}"',
    f"login --password a\\ {SECRET} --token $'a {SECRET}'",
    f"credentials=Login(password='{SECRET}')",
    f"eyJ{SECRET}xx.e30.{SECRET}, AKIA{SECRET}A",
]
SEQUENCES = ["\x1b[0m", "\x1b[38:5:1m\x1b[K", "\x1b(B\x1b[m", "\x9b1m", "\x1b]8;;http://x\x1b\\", "\x1b]0;a b\x07"]
COLOURED = [
    spell(sequence.join(parts))
    for sequence in SEQUENCES
    for parts in (
        ("", "key", "=", SECRET),
        ("pass", "word", ": ", '"', f"a {SECRET}", '"'),
        ("--token", " ", SECRET),
        ("as", f"hf_{SECRET}0"),
        ("hf", "_00", SECRET),
        ("db://", "ann", ":", SECRET, "@db"),
    )
    for spell in ((str,) if "\x9b" in sequence else (str, repr, json.dumps, lambda text: repr(repr(text))))
] + [f"\x1b]8;;https://x.test/?token={SECRET}\x1b\\link\x1b]8;;\x1b\\"]


def in_traceback(line, margin=""):
    return f'Caught in worker 0.\n{margin}  File "job.py", line 3, in load\n{margin}    {line}\nValueError: token=§'


SPELLED_OUT = [*TEXT, *map(in_traceback, CODE), in_traceback(CODE[0], "[rank1]: ")]


def by_the_capture(crash, texts, **options):
    """The start keeps an argument from being a flag or a setting, whose whole value would be masked."""
    arguments = [f"( {text}" for text in texts]
    raw = crash("import ctypes; ctypes.string_at(0)", arguments=arguments, **options).raw
    return [masked[2:] for masked in raw["process"]["command_line"][-len(texts) :]]


@pytest.fixture(params=["capture", "reader"])
def mask_all(request, crash):
    if request.param == "capture":
        return lambda texts: by_the_capture(crash, texts)
    return lambda texts: [mask_text(text, ()) for text in texts]


def test_secrets_are_masked_and_the_rest_is_kept(mask_all):
    """One of the secrets reads like a secret's name. What is masked already stays as it is."""
    expected = [text.replace("§", "***") for text in SPELLED_OUT]
    filled = [text.replace("§", secret) for secret in (SECRET, "hunter2SECRET") for text in SPELLED_OUT]
    assert mask_all([*filled, *expected]) == 3 * expected


def test_no_quoting_or_colour_hides_a_secret(mask_all):
    assert [masked for masked in mask_all([*HIDDEN, *COLOURED]) if SECRET[4:10] in masked] == []


def test_a_source_line_is_masked_as_a_line_of_a_traceback_is():
    masked = [mask_text(line.replace("§", SECRET), (), is_source=True) for line in CODE]
    assert masked == [line.replace("§", "***") for line in CODE]


WORDS = [
    word
    for name, value in vars(secret_names).items()
    if name.isupper() and not isinstance(value, int)
    for word in ([value] if isinstance(value, str) else value)
]
KNOWN = ["abcabc", "abcabcabc", "abcabd"]
PIECES = [
    *("key", "token", "--pw", "password", "Bearer ", "basic", "b", "é", "123456", SECRET, TOKEN, "abc", *KNOWN),
    *("--", "==", " = ", "::", "=>", "!=", "://", '\\"', '"""', "', '", "\\x1b", "\\n", "; ", *SEQUENCES),
    *"-_.  =:\"'\\@/&?\n\t,()[]{}#`\x1b",
]


def random_text(chance):
    """Pieces alone, or an example with some of them put in."""
    text = chance.choice(chance.choice([[""], [in_traceback("")[:-21]], SPELLED_OUT, HIDDEN + COLOURED]))
    is_example = "§" in text or SECRET in text
    for _ in range(chance.randint(1, 4 if is_example else 14)):
        at = chance.randint(0, len(text)) if is_example else len(text)
        text = text[:at] + chance.choice(chance.choices([PIECES, WORDS], [4, 1])[0]) + text[at + chance.randint(0, 2) :]
    return text.replace("§", SECRET)


@pytest.mark.parametrize("seed", range(3))
def test_the_capture_and_the_reader_agree_on_random_texts(crash, seed):
    chance = random.Random(seed)
    texts = [random_text(chance) for _ in range(700)]
    expected = [mask_text(f"( {text}", KNOWN)[2:] for text in texts]
    masked = by_the_capture(crash, texts, env={f"TOKEN_{number}": value for number, value in enumerate(KNOWN)})
    assert [row for row in zip(texts, masked, expected) if row[1] != row[2]] == []
    assert 300 < sum(map(str.__ne__, texts, expected)) < 650
