"""How to recognize a library that wheels often link statically, where no file's name gives it away."""

from __future__ import annotations

import re
from typing import NamedTuple

from segvcatch.format.model import Module


class Signature(NamedTuple):
    name: str
    files: str  # a pattern for the start of its own file's name
    text: bytes  # a message that every release has, and that stripping leaves
    export: bytes  # a symbol that every release defines
    functions: str  # a pattern for its functions in which a second copy can cause a crash
    # Those of them that use variables which the loader merges between copies, or which must exist only once.
    shared_state: str | None = None

    def is_own_file(self, module: Module) -> bool:
        return bool(re.match(self.files, module.filename))


_LOCALES = (
    r"^(\S+ )*std::(__cxx11::)?(locale\b|(use|has)_facet|__use_cache|ios_base::|basic_ios<|codecvt|ctype<"
    r"|num_(put|get)<|(basic_)?[io]stream(<[^(]*>)?::(_M_insert|_M_extract|sentry)|__detail::_(Compiler|Scanner)<)"
)
SIGNATURES = (
    Signature("libxml2", r"libxml2[.-]", b"xmlParseEntityRef: no name", b"xmlNewDoc", r"^_*(xml(?!Sec)|html)[A-Z]"),
    Signature("HDF5", r"libhdf5(_serial|_openmpi|_mpich)?[.-]", b"HDF5_DISABLE_VERSION_CHECK", b"H5open", r"^H5\w"),
    Signature(
        "protobuf",
        r"libprotobuf[.-]",
        b"File already exists in database",
        b"_ZN6google8protobuf14DescriptorPool14generated_poolEv",
        r"^(\S+ )?google::protobuf::",
        r"Descriptor(Pool|Database|s)|InitSCC|InitProtobufDefaults|Shutdown",
    ),
    Signature(
        "libstdc++",
        r"libstdc\+\+[.-]",
        b"locale::_S_normalize_category",
        b"_ZNSt6locale7classicEv",
        _LOCALES,
        _LOCALES,
    ),
)


def signature_of(function: str) -> Signature | None:
    """The library that `function` belongs to, whichever file holds it."""
    return next((signature for signature in SIGNATURES if re.search(signature.functions, function[:300])), None)
