"""Which CPU features an instruction needs, under the names of /proc/cpuinfo.

Capstone's groups cover x86 up to the first AVX-512 sets and little of Arm. The rest follows from the mnemonic or,
for what Capstone cannot decode at all, from the encoding.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

_X86_GROUPS = {
    **{name: name for name in ("avx", "avx2", "fma", "fma4", "xop", "f16c", "aes", "adx", "bmi2", "tbm", "rtm")},
    **{name: name for name in ("ssse3", "sse4a", "3dnow", "fsgsbase")},
    **{"sse3": "pni", "sse41": "sse4_1", "sse42": "sse4_2", "bmi": "bmi1", "sha": "sha_ni", "pclmul": "pclmulqdq"},
    **{"avx512": "avx512f", "bwi": "avx512bw", "dqi": "avx512dq", "vlx": "avx512vl", "cdi": "avx512cd"},
    **{"eri": "avx512er", "pfi": "avx512pf"},
}
_X86_MNEMONICS = (
    *((name, name) for name in ("popcnt", "movbe", "rdrand", "rdseed", "rdpid", "rdtscp", "clwb", "clflushopt")),
    *((name, name) for name in ("movdiri", "movdir64b")),
    ("cmpxchg16b", "cx16"),
    ("(rd|wr)pkru", "ospke"),
    ("umwait|umonitor|tpause", "waitpkg"),
    ("v?gf2p8.*", "gfni"),
    ("vfn?m(add|sub)(add|sub)?(132|213|231)..", "fma"),
    ("vpdp(busd|wssd)s?", "avx512_vnni"),
    ("vperm[it]?2?b|vpmultishiftqb", "avx512vbmi"),
    ("vp(compress|expand)[bw]|vpsh[lr]dv?[wdq]", "avx512_vbmi2"),
    ("vpmadd52.uq", "avx512ifma"),
    ("vpopcnt[dq]", "avx512_vpopcntdq"),
    ("vpopcnt[bw]|vpshufbitqmb", "avx512_bitalg"),
)
_EVEX, _VEX3, _VEX2, _XOP = 0x62, 0xC4, 0xC5, 0x8F
_SERIALIZE = bytes.fromhex("0f01e8")
_MAP_0F38, _FP16_MAPS = 2, (5, 6)
_PREFIX_F3 = 2  # in the field "pp", which is 3 for F2
# Opcodes of the map 0F38 under a VEX prefix.
_VEX_OPCODES = {
    **dict.fromkeys((0x49, 0x4B), "amx_tile"),
    **dict.fromkeys(range(0x50, 0x54), "avx_vnni"),
    **{0x5C: "amx_bf16", 0x5E: "amx_int8"},
}

# Patterns over "mnemonic operands". The first that fits counts.
_ARM = (
    (r"sm(start|stop)|.*\bza\d*\b", "sme"),
    (r"bf(dot|mmla|mlal[bt]|cvt)", "bf16"),
    (r"([su]|us)mmla|(us|su)dot", "i8mm"),
    (r"[su]dot", "asimddp"),
    (r"(ld|st)(add|clr|eor|set|[su]max|[su]min)|swp|cas", "atomics"),
    (r"ldapr", "lrcpc"),
    (r"ldapur|stlur", "ilrcpc"),
    (r"sqrdml[as]h", "asimdrdm"),
    (r"fml[as]l", "asimdfhm"),
    (r"fcmla|fcadd", "fcma"),
    (r"fjcvtzs", "jscvt"),
    (r"sha512", "sha512"),
    (r"sha256", "sha2"),
    (r"sha1", "sha1"),
    (r"eor3|rax1|xar|bcax", "sha3"),
    (r"aes", "aes"),
    (r"crc32", "crc32"),
    (r"f(?!cvt[ln]?2? )\w+ .*\.[48]h", "asimdhp"),
    (r"f(?!cvt )\w+ h\d", "fphp"),
)
_ARM_SVE_SPACE = 0b0010  # bits 28 to 25 of every SVE instruction


def x86_features(code: bytes, mnemonic: str, groups: Sequence[str]) -> list[str]:
    features = [_X86_GROUPS[group] for group in groups if group in _X86_GROUPS]
    features += [feature for pattern, feature in _X86_MNEMONICS if re.fullmatch(pattern, mnemonic)]
    first, second, third, fourth, fifth = code[:5].ljust(5, b"\0")
    if first == _EVEX:
        features.insert(0, "avx512f")
        if second & 7 in _FP16_MAPS:
            features.append("avx512_fp16")
        elif second & 7 == _MAP_0F38 and fifth in (0x52, 0x72) and third & 3 >= _PREFIX_F3 and not mnemonic:
            features.append("avx512_bf16")
    elif first in (_VEX2, _VEX3) and not {"bmi1", "bmi2"}.intersection(features):
        if mnemonic.startswith("k"):  # AVX-512's mask instructions use the older prefix
            features.insert(0, "avx512f")
        elif first == _VEX3 and second & 31 == _MAP_0F38 and fourth in _VEX_OPCODES and not mnemonic:
            features.append(_VEX_OPCODES[fourth])
        features.insert(0, "avx")
    elif code.startswith(_SERIALIZE):
        features.append("serialize")
    elif first == _XOP and second & 31 >= 8 and not features:
        features.append("xop")
    return list(dict.fromkeys(features))


def arm_features(code: bytes, mnemonic: str, operands: str) -> list[str]:
    if int.from_bytes(code[:4], "little") >> 25 & 15 == _ARM_SVE_SPACE:
        return ["sve"]
    return [feature for pattern, feature in _ARM if re.match(pattern, f"{mnemonic} {operands}")][:1]
