"""Recognises the files that people mistake for a dump, and says what to do with each."""

from __future__ import annotations

import os

from segvcatch.format.errors import DumpError, NotADump
from segvcatch.format.file_names import is_dump_name
from segvcatch.format.limits import OtherKind

_ET_CORE = 4
_RUN_AGAIN = "run the job with `import segvcatch` to get a dump"
_BY_MAGIC = {
    b"\x7fELF": "an ELF program or library; to take names from it, pass it with --search",
    b"MDMP": "a binary minidump; open it with lldb or minidump-stackwalk",
    b"%PDF": "a PDF document; ask for the dump's own file",
    b"\x89PNG": "a picture; ask for the dump's own file",
    b"\xff\xd8\xff": "a picture; ask for the dump's own file",
    b"{\\rtf": "rich text; save it as plain text",
    b"7z\xbc\xaf": "a 7-Zip archive; unpack it first",
    b"Rar!": "a RAR archive; unpack it first",
    b"\x04\x22\x4d\x18": "compressed with LZ4; unpack it first",
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull`",
}
_BY_PHRASE = {
    "segvcatch: SIG": "segvcatch's report of one; the report's last line has the dump's path",
    "Fatal Python error:": f"a faulthandler log, which has no native frames to name; {_RUN_AGAIN}",
    "(most recent call first):": f"a faulthandler log, which has no native frames to name; {_RUN_AGAIN}",
    "Program received signal": f"gdb's output; {_RUN_AGAIN}",
    "Traceback (most recent call last):": "a Python traceback, which comes from an exception and not from a crash",
    "<html": "an HTML page, perhaps saved in place of the file that it links to",
    "<!DOCTYPE html": "an HTML page, perhaps saved in place of the file that it links to",
}


def _is(kind: str) -> OtherKind:
    return OtherKind(f"it is {kind}")


def is_foreign(path: str, error: DumpError) -> bool:
    """Whether a file that could not be read is another program's, such as a job's config.json."""
    return isinstance(error, NotADump) and not is_dump_name(os.path.basename(path).removesuffix(".gz"))


def is_core(head: bytes) -> bool:
    return head.startswith(b"\x7fELF") and _ET_CORE in head[16:18]


def binary_kind(head: bytes) -> OtherKind | None:
    """What a file is, if its first bytes tell."""
    if is_core(head):
        return _is("a core file; `segvcatch symbolize --save CORE` makes a dump of one that is in no archive")
    return next((_is(kind) for magic, kind in _BY_MAGIC.items() if head.startswith(magic)), None)


def text_kind(text: str) -> OtherKind:
    """What a text is that holds no dump."""
    return _is(next((kind for phrase, kind in _BY_PHRASE.items() if phrase in text), "not JSON"))
