"""What a dump says about the process, and what it must not."""

import datetime
import json
import os
import platform
import re
import socket
import subprocess
import zlib
from pathlib import Path

import pytest

from segvcatch.format import codec, schema
from segvcatch.format.model import Dump, Record
from support.building import PROGRAMS, build_library
from support.crashing import crashing_thread, read_dump, run, schema_validator
from support.native import decoded, needs_kernel

SECRET = "zq8-Wm4kT7xRv2LpN9sYb3Hd"


def every_byte_of(value):
    """All that a dump holds, with base64 and addresses turned back into bytes."""
    if isinstance(value, dict):
        raw = decoded(value) if set(value) == {"address", "data"} else b""
        return raw + b"".join(key.encode() + every_byte_of(item) for key, item in value.items())
    if isinstance(value, list):
        return b"".join(map(every_byte_of, value))
    if isinstance(value, str) and re.fullmatch("0x[0-9a-f]+", value):
        return int(value, 16).to_bytes(8, "little")
    return str(value).encode(errors="backslashreplace")


@pytest.mark.parametrize(
    ("variable", "then", "is_found"),
    [
        ("DATABASE", "", False),
        pytest.param("DATABASE", "del os.environ['DATABASE']", False, marks=needs_kernel),
        ("SEGVCATCH_UPLOAD_TOKEN", "", False),
        ("CUDA_VISIBLE_DEVICES", "", True),
    ],
    ids=["any_variable", "removed_variable", "our_own_setting", "listed_variable"],
)
def test_a_secret_in_the_environment_is_in_no_field_even_when_it_is_on_the_stack(die, variable, then, is_found):
    crash = die(f"text = os.environb[b'{variable}']", then, "lib.fault_holding(text)", env={variable: SECRET})
    content = every_byte_of(crash.raw)
    pieces = [SECRET[start : start + 8].encode() for start in range(len(SECRET) - 7)]
    assert any(piece in content for piece in pieces) == is_found
    assert (SECRET.encode() in decoded(crashing_thread(crash.raw)["stack_memory"])) == is_found


def test_the_saved_stack_ends_below_the_arguments(die):
    raw = die("print(ctypes.c_uint64.in_dll(ctypes.CDLL(None), '__libc_stack_end').value, flush=True); lib.fault()")
    memory = crashing_thread(raw.raw)["stack_memory"]
    assert int(memory["address"], 16) + len(decoded(memory)) == int(raw.stdout)


@needs_kernel
def test_secrets_in_the_command_line_are_masked(die):
    pairs = [
        ("--api-key", "--api-key"),
        ("hunter2", "***"),
        ("--hf_token=abc", "--hf_token=***"),
        ("db.password=abc", "db.password=***"),
        ("postgres://ann:abc@db/x?sslmode=on&sig=abc", "postgres://***@db/x?sslmode=on&sig=***"),
        ("Authorization: Bearer abc", "Authorization: ***"),
        ('{"clientSecret": "a b", "n": 1}', '{"clientSecret": "***", "n": 1}'),
        ("hf_" + "aB3" * 11, "***"),
        (f"--upload=copy-to:{SECRET}", "--upload=copy-to:***"),
        *(
            (word, word)
            for word in ("--tokenizer", "bpe", "--max-tokens=5", "sort_key=size", "hf_datasets_cache_folder")
        ),
    ]
    crash = die("lib.fault()", arguments=[given for given, _ in pairs], env={"MY_TOKEN": SECRET})
    assert crash.raw["process"]["command_line"][2:] == [shown for _, shown in pairs]


@needs_kernel
def test_the_process_and_the_machine_are_described(die):
    start = datetime.datetime.now(datetime.timezone.utc)
    crash = die(
        "resource.setrlimit(resource.RLIMIT_NOFILE, (100, 200)); os.environ['RANK'] = '3'",
        "print(os.getpid(), flush=True)",
        "lib.fault()",
    )
    raw = crash.raw
    assert raw["pid"] == int(crash.stdout) == raw["crash_info"]["crashing_thread"]
    assert (
        start
        < datetime.datetime.fromisoformat(raw["time"][:-1] + "+00:00")
        < datetime.datetime.now(datetime.timezone.utc)
    )
    assert re.fullmatch(rf"\d{{8}}T\d{{6}}-[\w-]+-{raw['pid']}-{raw['id'][:8]}\.json", crash.path.name)
    assert raw["python"]["version"] == platform.python_version()
    system, process = raw["system_info"], raw["process"]
    assert (system["os_ver"], system["hostname"]) == (platform.release(), socket.gethostname())
    assert system["cpu_count"] == len(os.sched_getaffinity(0))
    assert system["cpu_features"] in Path("/proc/cpuinfo").read_text()
    assert process["limits"]["nofile"] == {"soft": 100, "hard": 200}
    assert (process["parent_pid"], process["working_directory"]) == (os.getpid(), str(crash.script.parent))
    assert process["environment"]["RANK"] == "3"
    assert "PATH" not in process["environment"]
    [source] = raw["sources"]
    assert (source["path"], source["crc32"]) == (str(crash.script), zlib.crc32(crash.script.read_bytes()))


@pytest.mark.parametrize("flags", [[], ["-Wl,-Ttext-segment=0x40000000"], ["-Wl,-z,noseparate-code"]], ids=str)
def test_a_module_has_its_build_id_and_load_bias(die, tmp_path, flags):
    source = tmp_path / "tiny.cpp"
    source.write_text('extern "C" int marker() { return 1; }')
    library = build_library(source, tmp_path / "lib tiny\udcff.so", *flags)
    crash = die(
        f"print(ctypes.cast(ctypes.CDLL({str(library)!a}).marker, ctypes.c_void_p).value, flush=True); lib.fault()"
    )
    [module] = [module for module in crash.raw["modules"] if module["path"] == str(library)]
    assert f"Build ID: {module['code_id']}\n" in run(["readelf", "--notes", library]).stdout
    value = re.search(r"(\w+) +\d+ FUNC .* marker", run(["readelf", "--dyn-syms", library]).stdout)[1]
    assert int(crash.stdout) - int(module["load_bias"], 16) == int(value, 16)


def test_a_library_without_a_build_id_is_still_recognized(die, tmp_path):
    library = build_library(PROGRAMS / "faults.cpp", tmp_path / "libbare.so", "-Wl,--build-id=none", "-g0")
    dump = die(f"ctypes.CDLL({str(library)!r}).fault()").dump
    [module] = [module for module in dump["modules"] if module["filename"] == "libbare.so"]
    assert (module["code_id"], len(module["content_id"])) == (None, 8)
    assert crashing_thread(dump)["frames"][0]["function"] == "write_at"


def test_the_model_knows_every_field_that_the_capture_writes(die):
    def unknown_fields(value):
        if isinstance(value, Record):
            return [*value.unknown, *unknown_fields([item for name, item in vars(value).items() if name != "unknown"])]
        return [name for item in value for name in unknown_fields(item)] if isinstance(value, list) else []

    for source in ("os.fork() or lib.fault(); os.wait()", "lib.throw_own()", "lib.call(8)", "lib.overflow()"):
        assert unknown_fields(codec.decode(Dump, die(source, env={"SEGVCATCH_LOCALS": "values"}).raw)) == []


def test_the_shipped_schema_is_the_models():
    assert schema_validator().schema == schema.build(), "run: python -m segvcatch.format.schema"
    schema_validator().check_schema(schema.build())


def test_the_schema_refuses_a_dump_that_breaks_the_contract(die):
    crash = die("lib.fault()")
    document = crash.raw
    schema_validator().validate(document)
    del document["threads"][0]["frames"][0]["trust"]
    document["id"] = document["id"].upper() + "X"
    assert len(list(schema_validator().iter_errors(document))) == 2
    crash.path.write_text(json.dumps({**document, "id": "0" * 32}))
    with pytest.raises(ValueError, match="trust"):
        read_dump(crash.path)


@pytest.mark.wide
@pytest.mark.parametrize("headers", os.environ.get("LIBUNWIND_HEADERS", "").split(":"))
def test_our_declarations_match_libunwinds_headers(headers):
    if not headers:
        pytest.skip("needs LIBUNWIND_HEADERS, folders that hold libunwind.h")
    csrc = Path(__file__).parents[2] / "csrc"
    command = ["g++", "-std=c++17", "-fsyntax-only", "-I", headers, "-I", csrc, PROGRAMS / "libunwind_abi.cpp"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
