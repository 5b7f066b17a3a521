"""unsupported-instruction and deliberate-trap."""

import pytest

from segvcatch.format.model import Memory
from support import made_up
from support.diagnosing import diagnosed, hints, said, stated, x86_only

HASWELL = "sse sse2 pni ssse3 sse4_1 sse4_2 popcnt avx avx2 fma f16c bmi1 bmi2"
SKYLAKE = f"{HASWELL} avx512f avx512bw avx512dq avx512vl avx512cd"


@x86_only
def test_missing_feature_and_instruction_are_named(explain):
    dump = explain("lib.use_xop()")
    assert stated(dump) == ["unsupported-instruction"]
    assert dump.findings[0].summary.startswith("This CPU lacks xop, which vpcmov needs in ")


@pytest.mark.parametrize("function", ["trap", pytest.param("use_breakpoint", marks=x86_only)])
def test_deliberate_trap_is_no_unsupported_instruction(explain, function):
    dump = explain(f"lib.{function}()")
    assert [finding.id for finding in dump.findings] == ["deliberate-trap"]


@x86_only
def test_bytes_that_are_no_instruction_name_no_feature(explain):
    dump = explain("lib.use_no_instruction()")
    assert (stated(dump), hints(dump)) == (["illegal-instruction"], [])


def refused(code, features, arch="amd64"):
    frame = made_up.native("kernel")
    crash = {"code": Memory(frame.offset, bytes.fromhex(code))}
    dump = made_up.dump(frame, type="SIGILL / ILL_ILLOPN", address=frame.offset, access=None, crash=crash)
    dump.system_info.cpu_arch, dump.system_info.cpu_features = arch, features
    return diagnosed(dump)


@pytest.mark.parametrize(
    ("code", "features", "missing"),
    [
        ("c5fc58c1", "sse sse2", "avx"),  # vaddps ymm
        ("c5fdfec1", "sse sse2 avx", "avx2"),  # vpaddd ymm
        ("c4e27db8c1", "sse sse2 avx", "fma"),  # vfmadd231ps
        ("c4e279f7c1", "sse sse2", "bmi2"),  # shlx
        ("f30fb8c1", "sse sse2", "popcnt"),
        ("62f17c4858c1", HASWELL, "avx512f"),  # vaddps zmm
        ("c5f892c8", HASWELL, "avx512f"),  # kmovw
        ("62f27d4850c1", SKYLAKE, "avx512_vnni"),  # vpdpbusd zmm
        ("62f27e4872c1", SKYLAKE, "avx512_bf16"),  # vcvtneps2bf16
        ("62f57c4858c1", SKYLAKE, "avx512_fp16"),  # vaddph
        ("c4e27150c2", HASWELL, "avx_vnni"),  # vpdpbusd xmm
        ("c4e27b49c0", SKYLAKE, "amx_tile"),  # tilezero
    ],
)
def test_x86_feature_follows_from_the_instruction(code, features, missing):
    assert refused(code, features).findings[0].summary.startswith(f"This CPU lacks {missing}, ")


@pytest.mark.parametrize(
    ("code", "missing"),
    [
        ("e0e31825", "sve"),  # ptrue
        ("200020b8", "atomics"),  # ldadd
        ("2094824e", "asimddp"),  # sdot
        ("20a4824e", "i8mm"),  # smmla
        ("20ec426e", "bf16"),  # bfmmla
        ("2014424e", "asimdhp"),  # fadd of halves
        ("7f4703d5", "sme"),  # smstart
    ],
)
def test_arm_feature_follows_from_the_instruction(code, missing):
    assert refused(code, "fp asimd crc32", "arm64").findings[0].summary.startswith(f"This CPU lacks {missing}, ")


def test_arm_udf_is_a_deliberate_trap():
    assert stated(refused("00000000", "fp asimd", "arm64")) == ["deliberate-trap"]


def test_feature_that_the_cpu_lists_is_not_called_missing():
    dump = refused("c4e27b49c0", f"{SKYLAKE} amx_tile")
    assert dump.findings[0].confidence == "likely"
    assert "lacks" not in said(dump, "unsupported-instruction")
    assert "may not have enabled it" in said(dump, "unsupported-instruction")
