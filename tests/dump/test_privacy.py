import pytest
from hypothesis import given
from hypothesis import strategies as st

from segvcatch.dump import model
from segvcatch.dump.privacy import for_sending, mask, mask_source
from segvcatch.dump.writing import to_json
from support import made_up

SECRET = "hunter2hunter2"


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
    assert SECRET not in mask_source(f'get("https://x.test/?token={SECRET}")')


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


@given(st.text(), st.text("abcdefXYZ0123456789+/=", min_size=12), st.sampled_from(["=", ": ", " = "]))
def test_a_labelled_secret_is_masked_after_any_text(before, secret, joint):
    assert not mask(f"{before}\n password{joint}{secret}").endswith(secret)


def revealing_dump():
    labelled = f"password={SECRET}"
    locals_ = [model.Local("api_key", "str", value=f"'{SECRET}'"), model.Local("size", "int", value="731")]
    dump = made_up.dump(
        made_up.python("step", locals=locals_, source_line=f'connect(password="{SECRET}")'),
        context={"step": 7, "auth": SECRET, "url": f"https://me:{SECRET}@x.test"},
        breadcrumbs=[model.Breadcrumb(made_up.TIME, labelled)],
        findings=[model.Finding("x", "hint", labelled, [labelled], labelled)],
        crash={"assertion": labelled, "exception": model.CxxException(message=labelled), "code": model.Memory(1, b"c")},
    )
    dump.process.command_line = ["python", "--token", f"two {SECRET}", f"+db.secret=a {SECRET}", "--lr", "3"]
    dump.process.environment = {"MASTER_ADDR": f"tcp://me:{SECRET}@head"}
    dump.crash_info.pointees = [model.Pointee("rdi", model.Memory(1, b"heap"))]
    dump.crash_info.caller_code = model.Memory(1, b"call")
    dump.symbol_collisions = [model.SymbolCollision("flag", memory=model.Memory(1, b"global"))]
    dump.threads[0].stack_memory = model.Memory(1, b"stack")
    dump.threads[0].context = {"token": SECRET}
    return dump


def test_the_copy_for_sending_has_no_secret_memory_or_values_and_says_so():
    dump = revealing_dump()
    before = to_json(dump)
    copy = for_sending(dump, keep_memory=False)
    text = to_json(copy)
    assert SECRET not in text
    assert '"data"' not in text
    assert '"value"' not in text
    assert copy.withheld == ["memory", "local_values"]
    assert copy.context["step"] == 7
    assert copy.process.command_line == ["python", "--token", "***", "+db.secret=***", "--lr", "3"]
    assert to_json(dump) == before


def test_memory_and_values_are_kept_on_request_but_secrets_are_not():
    copy = for_sending(revealing_dump(), keep_memory=True)
    assert SECRET not in to_json(copy)
    assert copy.threads[0].stack_memory.data == b"stack"
    assert [local.value for local in copy.threads[0].frames[0].locals] == ["***", "731"]
    assert copy.withheld == []
