import dataclasses
import re
from pathlib import Path
from typing import Optional

import pytest

from segvcatch.format import model
from segvcatch.format.codec import encode
from segvcatch.privacy.sending import for_sending
from segvcatch.store.reading import load, parse
from segvcatch.store.writing import to_json
from support import made_up

SECRET = "Zq8Wm4kT7xRv2Lp"


def has_part_of_the_secret(text):
    return any(SECRET[start : start + 3] in text for start in range(len(SECRET) - 2))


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
    dump.threads[0].thread_name = dump.threads[0].kernel_name = dump.job.task = labelled
    dump.threads[0].frames[0].inlines = [model.Inline(source_line=f'token = "{SECRET}";')]
    dump.soft_errors = [model.SoftError("x", labelled)]
    return dump


def test_the_copy_for_sending_has_no_secret_memory_or_values_and_says_so():
    dump = revealing_dump()
    before = to_json(dump)
    copy = for_sending(dump, keep_memory=False)
    text = to_json(copy)
    assert not has_part_of_the_secret(text)
    assert '"data"' not in text
    assert '"value"' not in text
    assert copy.withheld == ["memory", "local_values"]
    assert copy.context["step"] == 7
    assert copy.process.command_line == ["python", "--token", "***", "+db.secret=***", "--lr", "3"]
    assert to_json(dump) == before


def test_memory_and_values_are_kept_on_request_but_secrets_are_not():
    copy = for_sending(revealing_dump(), keep_memory=True)
    assert not has_part_of_the_secret(to_json(copy))
    assert copy.threads[0].stack_memory.data == b"stack"
    assert [local.value for local in copy.threads[0].frames[0].locals] == ["***", "731"]
    assert copy.withheld == []


SAMPLE = Path(__file__).parents[1] / "samples/v1-amd64.json"


@pytest.mark.parametrize("keep_memory", [False, True])
def test_fields_of_a_later_release_are_not_sent_and_the_copy_says_so(keep_memory):
    def plant(value):
        if isinstance(value, model.Record):
            value.unknown["later"] = "planted"
            value = [getattr(value, field.name) for field in dataclasses.fields(value)]
        if isinstance(value, (list, dict)):
            for each in value.values() if isinstance(value, dict) else value:
                plant(each)

    plant(dump := load(SAMPLE))
    assert to_json(dump).count("planted") > 50
    copy = for_sending(parse(to_json(dump).encode(), "x"), keep_memory)
    assert "planted" not in to_json(copy)
    assert copy.withheld[-1] == "unknown_fields"


def test_a_field_that_does_not_say_that_it_may_be_sent_is_not():
    @dataclasses.dataclass(repr=False, eq=False)
    class LongerJob(model.Job):
        owner: Optional[str] = None

    job = for_sending(made_up.null_read(job=LongerJob(rank=3, owner="ann")), keep_memory=True).job
    assert (job.rank, job.owner) == (3, None)


def test_a_real_dump_with_no_secret_is_sent_whole_on_request():
    assert encode(for_sending(load(SAMPLE), keep_memory=True)) == encode(load(SAMPLE))


def test_no_field_of_raw_memory_is_sent_by_default():
    fields = [field for kind in model.Record.__subclasses__() for field in dataclasses.fields(kind)]
    raw = [field for field in fields if re.search(r"\bMemory\b", str(field.type))]
    assert {field.metadata.get(model.Send) for field in raw} == {model.Send.MEMORY}
