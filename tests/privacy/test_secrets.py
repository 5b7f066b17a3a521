"""The capture and the sender recognize the same secrets."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segvcatch.privacy import secret_names
from segvcatch.privacy.masking import is_secret_name, mask_text
from segvcatch.privacy.sending import for_sending, mask
from support import made_up

SECRET = "hunter2hunter2"
CRASH = "import ctypes; ctypes.string_at(0)"


def mask_source(line):
    return mask_text(line, [], is_source=True)


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"train --hf-token {SECRET} --lr 3", "train --hf-token *** --lr 3"),
        (f"--wandb_key={SECRET}", "--wandb_key=***"),
        (f"db.password='{SECRET} too' x", "db.password='***' x"),
        (f'{{"apiKey": "{SECRET}", "n": 1}}', '{"apiKey": "***", "n": 1}'),
        (f"PGPASSWORD={SECRET} psql", "PGPASSWORD=*** psql"),
        (f"postgres://me:{SECRET}@db/x", "postgres://***@db/x"),
        (f"s3://id:a/{SECRET}@bucket/x", "s3://***@bucket/x"),
        (f"https://me:p@{SECRET}@db/x", "https://***@db/x"),
        (f"https://b.s3.test/k?X-Amz-Signature={SECRET}&part=3", "https://b.s3.test/k?X-Amz-Signature=***&part=3"),
        (f"Authorization: Basic {SECRET}", "Authorization: ***"),
        (f"sent Bearer {SECRET}", "sent Bearer ***"),
        ("login hf_" + "a" * 30, "login ***"),
        (f"https://maps.test/?key={SECRET}&q=1", "https://maps.test/?key=***&q=1"),
        (f"UID=me;PWD={SECRET}", "UID=me;PWD=***"),
        (f'token := {SECRET} and secret == "{SECRET}"', 'token := *** and secret == "***"'),
        (f'password="""{SECRET}"""', 'password="""***"""'),
        (rf'{{"pw": "a\"{SECRET}"}}', '{"pw": "***"}'),
        (rf'"{{\"pw\": \"{SECRET}\"}}"', r'"{\"pw\": \"***\"}"'),
        (f"x -----BEGIN RSA PRIVATE KEY-----\n{SECRET}", "x ***"),
        ("eyJhbGciOiJIUzI1NiJ9.e30.c2ln, then", "***, then"),
        ("id AKIA" + "A" * 16 + ".", "id ***."),
    ],
)
def test_secrets_are_masked_and_the_rest_is_kept(text, masked):
    assert mask(text) == masked
    assert mask(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "--max-tokens 512 --tokenizer gpt2 --token-file /run/token",
        "--use-auth-token --epochs 3",
        "sample_key=shard-7/0012 monkey=1 author=me",
        "at::Token::next(int) and a token that is bad",
        "Assertion `key == 3' failed.",
        "s3://bucket/data@v2/part-1 http://hub:8080/model@main",
    ],
)
def test_look_alikes_are_left_alone(text):
    assert mask(text) == text


def test_in_source_code_only_literals_are_masked():
    assert mask_source("token = sorted(rows, key=len)") == "token = sorted(rows, key=len)"
    assert mask_source(f'login(token="{SECRET}")') == 'login(token="***")'
    assert mask_source(f'get("https://x.test/?token={SECRET}")') == 'get("https://x.test/?token=***")'


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SEGVCATCH_UPLOAD_TOKEN", SECRET),
        ("SEGVCATCH_SENTRY_DSN", f"https://{SECRET}@x.test/1"),
        ("MY_API_KEY", SECRET),
    ],
)
def test_the_value_of_a_secret_variable_is_masked_wherever_it_stands(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert mask(f"connecting with {SECRET}.") == "connecting with ***."


@given(st.text(), st.text("abcdefXYZ0123456789+/", min_size=12), st.sampled_from(["=", ": ", " = "]))
def test_a_labelled_secret_is_masked_after_any_text(before, secret, joint):
    assert mask(f"{before}\n password{joint}{secret}") == mask(f"{before}\n password{joint}***")
    assert mask(f"{before}\n password{joint}{secret}").endswith("***")


SECRET_NAMES = [
    *(
        "jwt",
        "db_pwd",
        "github_pat",
        "HF_TOKEN",
        "token2",
        "apiKey",
        "AWSKey",
        "s3_key",
        "SSH_KEY_B64",
        "password_file",
    ),
    *("PRIMARY_KEY", "DATA_KEY", "REDIS_CACHE_KEY", "secret_sample_key", "KEY", "gcp_credentials_json"),
]
DATA_NAMES = ["key", "__key__", "SAMPLE_KEY", "train_shard_key", "primary_key", "max_tokens", "token_file", "monkey"]


def test_context_is_masked_alike_in_the_log_on_disk_and_when_sent(crash):
    context = dict.fromkeys(SECRET_NAMES, "planted") | dict.fromkeys(DATA_NAMES, "shard7")
    expected = context | dict.fromkeys(SECRET_NAMES, "***")
    job = crash(f"segvcatch.set_context(**{context}); {CRASH}")
    assert job.raw["context"] == expected
    assert "planted" not in job.stderr
    assert for_sending(made_up.null_read(context=context), keep_memory=False).context == expected


def test_the_working_directory_is_no_secret(crash, tmp_path):
    job = crash(f"segvcatch.breadcrumb('in /srv/job/data'); {CRASH}", env={"PWD": "/srv/job"})
    assert job.raw["breadcrumbs"][0]["message"] == "in /srv/job/data"


WORDS = [
    word
    for name, value in vars(secret_names).items()
    if name.isupper() and not isinstance(value, int)
    for word in ([value] if isinstance(value, str) else value)
]
KNOWN = ["abcabc", "abcabcabc", "abcabd"]
PIECES = [
    *("key", "token", "--pw", "password", "Bearer ", "basic", "b", "é", "80", "Zq8Wm4kT7xRv2LpN9", "abc", *KNOWN),
    *("--", "==", "::", "=>", "://", '\\"', '"""', *"-_.  =:\"'\\@/&?\n\t"),
]


def random_name(chance):
    words = [chance.choice([*filter(str.isalpha, WORDS), *["key"] * 20, "file", "s3", "2"]) for _ in range(3)]
    words = words[: chance.randint(1, 3)]
    snake, camel = "_".join(words), "".join(map(str.title, words))
    return chance.choice([snake, snake.upper(), "--" + "-".join(words), camel, "".join(words)])


@pytest.mark.parametrize("seed", range(4))
def test_the_capture_and_the_sender_agree_on_random_names_and_texts(crash, seed):
    chance = random.Random(seed)
    names = [name for name in (random_name(chance) for _ in range(30)) if name not in ("key", "PWD")]
    texts = [
        "".join(chance.choice(chance.choices([PIECES, WORDS], [4, 1])[0]) for _ in range(chance.randint(1, 14)))
        for _ in range(700)
    ]
    texts += [f"{random_name(chance)}=value" for _ in range(300)]
    # This start keeps an argument from being a flag or a setting, whose whole value would be masked.
    texts = [f"( {text}" for text in texts]
    variables = {f"TOKEN_{number}": value for number, value in enumerate(KNOWN)}
    raw = crash(f"segvcatch.set_context(**{dict.fromkeys(names, 'x')}); {CRASH}", arguments=texts, env=variables).raw
    expected = [mask_text(text, KNOWN) for text in texts]
    assert raw["process"]["command_line"][-len(texts) :] == expected
    assert 200 < sum(map(str.__ne__, texts, expected)) < 800
    assert raw["context"] == {name: "***" if is_secret_name(name) else "x" for name in names}


def test_each_of_thousands_of_secret_variables_is_masked_wherever_it_stands(crash):
    secrets = [f"same-start-{number}-x" for number in range(3000)]
    variables = {f"TOKEN_{number}": f"{secret}\n" for number, secret in enumerate(secrets)}
    job = crash(CRASH, env=variables, arguments=[*secrets, "same-start-3000-x"])
    assert job.raw["process"]["command_line"][-3001:] == ["***"] * 3000 + ["same-start-3000-x"]
