"""gdb and segvcatch look at the same crash of the same process. Run with -s for the counts in docs/testing.md."""

import json
import os
import random
import re
import struct
import sysconfig
from collections import Counter

import pytest

from support.arguments import VALUES, build, crash_with_values
from support.building import PROGRAMS
from support.crashing import crash_script
from support.diagnosing import completed
from support.libraries import needs

pytestmark = [pytest.mark.wide, needs("gdb")]

GDB = ("gdb", "-q", "-nx", "-batch", "-x", PROGRAMS / "symbols" / "gdb_arguments.py", "--args")
SAMPLES = int(os.environ.get("GDB_SAMPLES", 3))
CRASHES = ["kinds(11)", "with_text(b'some text')", "passes_constants()"]
# A function of CPython, and code that spends a while in it.
WORKLOADS = {
    "builtin_sorted": "sorted([(i % 7, str(i)) for i in range(300)], key=lambda pair: pair[1])",
    "builtin_eval": "eval('[x ** 2 + 0.5 for x in range(9) if x % 3] + [{1: 2, \"a\": (3, 4)}]')",
    "builtin_format": "format(3 ** 2000, ',d')",
    "builtin_ascii": "ascii([{'é' * i: (i / 7, b'x', {i})} for i in range(30)])",
}


def agree(ours, theirs):
    """Whether two texts mean the same. gdb adds symbols, scopes and escapes of its own."""
    if ours == "***":
        return True
    mine, other = (text.split()[0].rstrip(":").rpartition("::")[2] for text in (ours, theirs))
    if ours.startswith("@") and ": " in ours:
        return mine == other and agree(ours.partition(": ")[2], theirs.partition(": ")[2])
    if text := re.fullmatch(r'\S+ "([^\\*]*).*', ours):
        return mine == other and theirs.partition('"')[2].startswith(text[1].partition('"')[0][:100])
    if unnamed := re.fullmatch(r"\(unknown: (\w+)\)", theirs):
        return int(ours) == int(unnamed[1], 0)
    if re.fullmatch(r"-?\d+\.\d+(e.*)?", ours):
        return float(ours) == float(theirs) or struct.pack("f", float(ours)) == struct.pack("f", float(theirs))
    return mine == other


def compare(crash, counts, module=""):
    frames = [frame for frame in completed(crash.path).crashed.frames if frame.is_native]
    for frame, their_calls in zip(frames, json.loads((crash.script.parent / "gdb.json").read_text())):
        if not (frame.module or "").startswith(module):
            continue
        # gdb hides an inlined call at its first instruction.
        for call, theirs in zip([frame, *reversed(frame.inlines)], their_calls):
            ours = {local.name: local.value for local in call.locals if local.value is not None}
            for name in {*ours, *theirs}:
                if name in ours and name in theirs:
                    outcome = "same" if agree(ours[name], theirs[name]) else "different"
                else:
                    outcome = "only ours" if name in ours else "only gdb's"
                counts[outcome] += 1
                if outcome != "same":
                    print(f"{outcome}: {call.function}, {name}: {ours.get(name)}, {theirs.get(name)}")


@pytest.mark.parametrize("flags", ["-O0 -gdwarf-4", "-O2 -gdwarf-4", "-O2 -gdwarf-5"])
@pytest.mark.parametrize("compiler", ["g++", pytest.param("clang++", marks=needs("clang++"))])
def test_a_librarys_arguments_are_gdbs(tmp_path, compiler, flags):
    library, counts = build(tmp_path, *flags.split(), compiler=compiler), Counter()
    for number, call in enumerate(CRASHES):
        compare(crash_with_values(library, tmp_path / str(number), f"lib.{call}", wrapper=GDB), counts, library.name)
    print(compiler, flags, dict(counts))
    assert counts["same"] >= 25 and not counts["different"] and not counts["only ours"]
    # gdb takes a caller-saved register to be unchanged by a call, and Clang leaves two arguments in such.
    assert counts["only gdb's"] <= (2 if compiler == "clang++" else 0)


@pytest.mark.skipif(
    "-g" not in sysconfig.get_config_var("CFLAGS").split() or not sysconfig.get_config_var("Py_ENABLE_SHARED"),
    reason="needs a libpython with debug information",
)
def test_cpythons_arguments_are_gdbs_at_any_instruction(tmp_path):
    chance, counts = random.Random(11), Counter()
    for number in range(SAMPLES):
        function, code = chance.choice(list(WORKLOADS.items()))
        env = {**VALUES, "PYTHONHASHSEED": 0, "LD_BIND_NOW": 1, "STOP_AT": function, "STEPS": chance.randrange(1, 1500)}
        compare(
            crash_script(tmp_path / str(number), f"import os; os.getloadavg(); {code}", env=env, wrapper=GDB), counts
        )
    print(dict(counts))
    assert not counts["different"] and counts["same"] > 4 * counts["only gdb's"]
