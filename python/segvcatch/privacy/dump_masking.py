"""Masks a dump in place, each field as the model says.

This is done as a dump is read and again once source lines are added. So no report, file or message needs masking of
its own, and a dump of an earlier release is as safe to show as a new one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache, lru_cache, partial
from typing import Any, cast, get_args

from segvcatch.format.base import Record, Send, fields, is_record
from segvcatch.format.model import Local, Scalar
from segvcatch.privacy.labels import is_secret_name
from segvcatch.privacy.masking import known_secrets, mask_text
from segvcatch.privacy.secret_names import MASK, SAMPLE_CONTEXT_KEY

Mask = Callable[..., str]
_CACHED_TEXTS = 4096  # threads that run the same code repeat the same texts, and so do the dumps of a job


def mask_dump(dump: Record, known: tuple[str, ...] | None = None) -> None:
    """Whoever masks many dumps passes `known_secrets()`, which walks the environment."""
    _mask_records([dump], _masker(known_secrets() if known is None else known))


def mask_command(arguments: list[str]) -> list[str]:
    return _mask_arguments(arguments, _masker(known_secrets()))


@lru_cache(maxsize=1)
def _masker(known: tuple[str, ...]) -> Mask:
    return lru_cache(_CACHED_TEXTS)(partial(mask_text, known=known))


@cache
def _fields_with_text(kind: Any) -> list[tuple[str, Send]]:
    """The fields that are masked, or that hold records with such fields."""
    marks = ((field, field.metadata.get(Send, Send.AS_IS)) for field in fields(kind))
    return [(field.name, how) for field, how in marks if how not in (Send.AS_IS, Send.MEMORY) or _has_text(field.type)]


def _has_text(annotation: Any) -> bool:
    if arguments := get_args(annotation):
        return any(map(_has_text, arguments))
    return is_record(annotation) and bool(_fields_with_text(annotation))


def _mask_records(records: Iterable[Record], mask: Mask) -> None:
    for record in records:
        for name, how in _fields_with_text(type(record)):  # type: ignore[arg-type]  # mypy doubts that it is hashable
            if not (value := getattr(record, name)):
                continue
            if how is Send.AS_IS:
                inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
                _mask_records(inner, mask)
            else:
                setattr(record, name, _masked(record, value, how, mask))


def _masked(record: Record, value: Any, how: Send, mask: Mask) -> Any:
    if how is Send.TEXT:
        return list(map(mask, value)) if isinstance(value, list) else mask(value)
    if how is Send.SOURCE:
        return mask(value, is_source=True)
    if how is Send.ARGUMENTS:
        return _mask_arguments(value, mask)
    if how is Send.LOCAL_VALUE:
        return _named_value(cast(Local, record).name, value, mask)
    return {name: _named_value(name, each, mask) for name, each in value.items()}


def _named_value(name: str, value: Scalar, mask: Mask) -> Scalar:
    if name != SAMPLE_CONTEXT_KEY and is_secret_name(name) and value not in (None, True, False):
        return MASK
    return mask(value) if isinstance(value, str) else value


def _mask_arguments(arguments: list[str], mask: Mask) -> list[str]:
    """An argument is one value even if it holds spaces, so all of it goes."""
    masked, follows_secret_flag = [], False
    for argument in arguments:
        name, equals, _ = argument.partition("=")
        is_secret = " " not in name and bool(equals or name.startswith("-")) and is_secret_name(name)
        if follows_secret_flag and not argument.startswith("--"):
            masked.append(MASK)
        else:
            masked.append(f"{mask(name)}={MASK}" if is_secret and equals else mask(argument))
        follows_secret_flag = is_secret and not equals
    return masked
