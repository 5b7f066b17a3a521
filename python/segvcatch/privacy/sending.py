"""Makes the copy of a dump that may leave the machine. docs/privacy.md has the rules."""

from __future__ import annotations

import re
from typing import Any, TypeVar

from segvcatch.format.base import Record, Send, fields
from segvcatch.format.model import Dump, Local, Thread
from segvcatch.privacy.dump_masking import mask_dump
from segvcatch.privacy.masking import known_secrets, mask_text
from segvcatch.privacy.secret_names import MASK, SAMPLE_CONTEXT_KEY

R = TypeVar("R", bound=Record)


def mask(text: str) -> str:
    """`text` with each secret that can be recognized replaced by ***."""
    return mask_text(text, known_secrets())


def for_sending(dump: Dump, keep_memory: bool) -> Dump:
    """A copy of `dump` with only the fields that the model says may be sent, each masked as the model says.

    Raw memory and the values of locals are left out unless `keep_memory`.
    """
    copier = _Copier(keep_memory)
    copy = copier.record(dump)
    mask_dump(copy)
    for thread in () if keep_memory else copy.threads:
        _drop_argument_registers(thread)
    withheld = [] if keep_memory else ["memory", "local_values"]
    withheld += ["unknown_fields"] if copier.saw_unknown_fields else []
    copy.withheld = list(dict.fromkeys([*copy.withheld, *withheld]))
    return copy


def record_for_sending(record: R) -> R:
    """Likewise, for an entry of a journal that is no dump."""
    copy = _Copier(keep_memory=False).record(record)
    mask_dump(copy)
    return copy


def _drop_argument_registers(thread: Thread) -> None:
    """What SEGVCATCH_LOCALS=values adds to the registers holds the values of native arguments."""
    for index, frame in enumerate(frame for frame in thread.frames if frame.is_native):
        general = {name: value for name, value in frame.registers.items() if not re.fullmatch(r"xmm\dlo|d\d", name)}
        frame.registers = general if index == 0 else {}


class _Copier:
    def __init__(self, keep_memory: bool) -> None:
        self.saw_unknown_fields = False
        self._left_out = () if keep_memory else (Send.MEMORY, Send.LOCAL_VALUE)

    def record(self, record: R) -> R:
        self.saw_unknown_fields |= bool(record.unknown)
        copy = type(record)()
        for field in fields(record):
            how = field.metadata.get(Send)
            if how and how not in self._left_out and (value := getattr(record, field.name)) is not None:
                setattr(copy, field.name, self._copy(value))
        if isinstance(copy, Local) and copy.value and copy.name == SAMPLE_CONTEXT_KEY:
            copy.value = MASK  # it may name a sample, as it does in the context, or be a credential
        return copy

    def _copy(self, value: Any) -> Any:
        if isinstance(value, Record):
            return self.record(value)
        if isinstance(value, list):
            return list(map(self._copy, value))
        if isinstance(value, dict):
            return {key: self._copy(each) for key, each in value.items()}
        return value
