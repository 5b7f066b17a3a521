"""The memory of the dead process, as far as it can still be known."""

from __future__ import annotations

import re
from typing import Callable

from segvcatch.format.model import Dump, Memory, Module, Thread
from segvcatch.privacy.masking import known_secrets, mask_text
from segvcatch.privacy.secret_names import MASK
from segvcatch.symbols.elf import Elf
from segvcatch.symbols.read_errors import Unknown

SCRUBBED = b"*" * 8  # the capture writes at least this much over a piece of the environment

_PF_W = 2  # a segment that may be written
_SHOWN_CHARACTERS = 120
_MASKED_BYTES = 1024  # a secret is easier to recognize before it is cut short
_ESCAPES = {"\n": "\\n", "\t": "\\t", '"': '\\"', "\\": "\\\\"}


class SavedMemory:
    """A thread's stack, what the registers point to, and the constants in the libraries' files."""

    def __init__(self, dump: Dump, thread: Thread, binary_of: Callable[[Module], Elf | None]) -> None:
        self._dump, self._binary_of = dump, binary_of
        parts = [thread.stack_memory, *(pointee.memory for pointee in dump.crash_info.pointees)]
        self._parts = [part for part in parts if part]

    def read(self, address: int, size: int) -> bytes:
        part, at = self._find(address, size)
        data = part.data[at : at + size]
        # A scrubbed run may go on past the end of what was saved.
        margin = len(SCRUBBED) - 1
        around = part.data[max(at - margin, 0) : at + size + margin].ljust(min(at, margin) + size + margin, b"*")
        if len(data) < size or SCRUBBED in around:
            raise Unknown
        return data

    def quoted_text(self, address: int) -> str:
        """The C string at `address`, masked, and followed by "..." if there may be more of it."""
        part, at = self._find(address, _MASKED_BYTES)
        data, end, _ = part.data[at : at + _MASKED_BYTES].partition(b"\0")
        text = re.sub(rf"\*{{{len(SCRUBBED)},}}", MASK, data.decode(errors="surrogateescape"))
        text = mask_text(text, known_secrets())
        is_whole = end and len(text) <= _SHOWN_CHARACTERS
        return f'"{"".join(map(_escaped, text[:_SHOWN_CHARACTERS]))}"{"" if is_whole else "..."}'

    def _find(self, address: int, size: int) -> tuple[Memory, int]:
        """The part that has most from `address` on, and the place within it."""
        parts = [part for part in self._parts if 0 <= address - part.address < len(part.data)]
        if constant := self._constant(address, size):
            return Memory(data=constant), 0
        if not parts:
            raise Unknown
        part = max(parts, key=lambda part: part.address + len(part.data))
        return part, address - part.address

    def _constant(self, address: int, size: int) -> bytes:
        module, mapping = self._dump.module_at(address), self._dump.mapping_at(address)
        if not module or module.file_change == "overwritten" or not mapping or "w" in mapping.permissions:
            return b""
        binary, address = self._binary_of(module), address - module.load_bias
        # The loader relocates some data before it makes that read-only, so the file's own flags count too.
        for segment in binary.segments if binary else ():
            if segment.flags & _PF_W and 0 <= address - segment.address < segment.file_size:
                return b""
        return binary.read_at_address(address, size) if binary else b""


def _escaped(character: str) -> str:
    if character.isprintable() or character in _ESCAPES:
        return _ESCAPES.get(character, character)
    return "".join(f"\\x{byte:02x}" for byte in character.encode(errors="surrogateescape"))
