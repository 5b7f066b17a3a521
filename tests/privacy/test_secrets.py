"""Secrets that are known by the name of a variable or of a context value."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segvcatch.privacy import secret_names
from segvcatch.privacy.labels import is_secret_name
from segvcatch.privacy.sending import for_sending, mask
from support import made_up

SECRET = "hunter2hunter2"
CRASH = "import ctypes; ctypes.string_at(0)"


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
    for name, words in vars(secret_names).items()
    if name.endswith(("_KINDS", "_PARTS", "_ENDINGS", "_WORDS"))
    for word in words
]


def random_name(chance):
    words = [chance.choice([*WORDS, *["key"] * 20, *["token"] * 5, "file", "s3", "2"]) for _ in range(3)]
    words = words[: chance.randint(1, 3)]
    snake, camel = "_".join(words), "".join(map(str.title, words))
    return chance.choice([snake, snake.upper(), "--" + "-".join(words), camel, "".join(words)])


def test_the_capture_and_the_reader_agree_on_random_names(crash):
    chance = random.Random(0)
    names = [name for name in (random_name(chance) for _ in range(1000)) if name not in ("key", "PWD")]
    raw = crash(CRASH, arguments=[f"{name}=a b" for name in names]).raw
    expected = [f"{name}={'***' if is_secret_name(name) else 'a b'}" for name in names]
    assert raw["process"]["command_line"][2:] == expected


def test_each_of_thousands_of_secret_variables_is_masked_wherever_it_stands(crash):
    secrets = [f"same-start-{number}-x" for number in range(3000)]
    variables = {f"TOKEN_{number}": f"{secret}\n" for number, secret in enumerate(secrets)}
    job = crash(CRASH, env=variables, arguments=[*secrets, "same-start-3000-x"])
    assert job.raw["process"]["command_line"][-3001:] == ["***"] * 3000 + ["same-start-3000-x"]
