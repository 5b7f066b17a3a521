"""Makes the copy of a dump that may leave the machine. docs/privacy.md has the rules."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import fields
from functools import cache, partial
from typing import Any, TypeVar, cast

from segvcatch.format.base import Record, Send
from segvcatch.format.model import Dump, Local, Scalar, Thread
from segvcatch.privacy.masking import is_secret_name, known_secrets, mask_text
from segvcatch.privacy.secret_names import MASK, SAMPLE_CONTEXT_KEY

R = TypeVar("R", bound=Record)


def mask(text: str) -> str:
    """`text` with each secret that can be recognized replaced by ***."""
    return mask_text(text, known_secrets())


def mask_command(arguments: list[str]) -> list[str]:
    return _mask_arguments(arguments, mask)


def for_sending(dump: Dump, keep_memory: bool) -> Dump:
    """A copy of `dump` with only the fields that the model says may be sent, each masked as the model says.

    Raw memory and the values of locals are left out unless `keep_memory`.
    """
    copier = _Copier(keep_memory)
    copy = copier.record(dump)
    for thread in () if keep_memory else copy.threads:
        _drop_argument_registers(thread)
    withheld = [] if keep_memory else ["memory", "local_values"]
    withheld += ["unknown_fields"] if copier.saw_unknown_fields else []
    copy.withheld = list(dict.fromkeys([*copy.withheld, *withheld]))
    return copy


def _drop_argument_registers(thread: Thread) -> None:
    """What SEGVCATCH_LOCALS=values adds to the registers holds the values of native arguments."""
    for index, frame in enumerate(frame for frame in thread.frames if frame.is_native):
        general = {name: value for name, value in frame.registers.items() if not re.fullmatch(r"xmm\dlo|d\d", name)}
        frame.registers = general if index == 0 else {}


@cache
def _sent_fields(kind: type[Record]) -> list[tuple[str, Send]]:
    return [(field.name, field.metadata[Send]) for field in fields(kind) if Send in field.metadata]


class _Copier:
    def __init__(self, keep_memory: bool) -> None:
        self.saw_unknown_fields = False
        self._left_out = () if keep_memory else (Send.MEMORY, Send.LOCAL_VALUE)
        known = known_secrets()
        # Threads that run the same code repeat the same texts.
        self._text = cache(partial(mask_text, known=known))
        self._source = cache(partial(mask_text, known=known, is_source=True))

    def record(self, record: R) -> R:
        self.saw_unknown_fields |= bool(record.unknown)
        copy = type(record)()
        for name, how in _sent_fields(type(record)):  # type: ignore[arg-type]  # mypy doubts that a class is hashable
            if how not in self._left_out and (value := getattr(record, name)) is not None:
                setattr(copy, name, self._field(record, value, how))
        return copy

    def _field(self, record: Record, value: Any, how: Send) -> Any:
        if how in (Send.AS_IS, Send.MEMORY):
            return self._unmasked(value)
        if how is Send.TEXT:
            return list(map(self._text, value)) if isinstance(value, list) else self._text(value)
        if how is Send.SOURCE:
            return self._source(value)
        if how is Send.ARGUMENTS:
            return _mask_arguments(value, self._text)
        if how is Send.LOCAL_VALUE:
            return self._named_value(cast(Local, record).name, value, how)
        return {name: self._named_value(name, each, how) for name, each in value.items()}

    def _unmasked(self, value: Any) -> Any:
        if isinstance(value, Record):
            return self.record(value)
        if isinstance(value, list):
            return list(map(self._unmasked, value))
        if isinstance(value, dict):
            return {key: self._unmasked(each) for key, each in value.items()}
        return value

    def _named_value(self, name: str, value: Scalar, how: Send) -> Scalar:
        names_a_sample = how is Send.CONTEXT and name == SAMPLE_CONTEXT_KEY
        if is_secret_name(name) and not names_a_sample and value not in (None, True, False):
            return MASK
        return self._text(value) if isinstance(value, str) else value


def _mask_arguments(arguments: list[str], text: Callable[[str], str]) -> list[str]:
    """An argument is one value even if it holds spaces, so all of it goes."""
    masked, follows_secret_flag = [], False
    for argument in arguments:
        name, equals, _ = argument.partition("=")
        is_secret = re.fullmatch(r"\+*[\w.-]{1,80}", name) is not None and is_secret_name(name)
        if follows_secret_flag and not argument.startswith("--"):
            masked.append(MASK)
        else:
            masked.append(f"{name}={MASK}" if is_secret and equals else text(argument))
        follows_secret_flag = is_secret and not equals and name.startswith("-")
    return masked
