"""What the classes of model.py are made with: their base class, and the mark of a field that may be sent.

To a program they are dataclasses. The reporter builds them while a process waits to die, and `dataclasses` would take
a tenth of its time. So they share one __init__, __eq__ and __repr__, they become dataclasses when they are first used
as such, and the reporter's modules take `fields` and `replace` from here.
"""

from __future__ import annotations

from enum import Enum, auto
from functools import cache
from typing import TYPE_CHECKING, Any, Callable, ClassVar, TypeVar

__all__ = ["Record", "Send", "defaults_of", "fields", "is_record", "record", "replace", "sent"]

R = TypeVar("R", bound="Record")


class Send(Enum):
    """How a field is treated in the copy that is sent. privacy.py applies these."""

    AS_IS = auto()  # a record inside it still follows the rules of its own fields
    TEXT = auto()  # masked as free text, or as a list of such
    SOURCE = auto()  # masked as a line of code
    ARGUMENTS = auto()  # masked as a command line
    VARIABLES = auto()  # each value is masked as text, and whole if its name is a secret's
    CONTEXT = auto()  # like VARIABLES, but a plain `key` names a sample
    MEMORY = auto()  # only with SEGVCATCH_UPLOAD_MEMORY
    LOCAL_VALUE = auto()  # only with SEGVCATCH_UPLOAD_MEMORY, and masked by the local's name


class Field:
    """Like a dataclass's. `default` is a value, or a class to call for one."""

    name: str
    type: Any

    def __init__(self, default: Any, metadata: dict[Any, Send]) -> None:
        self.default, self.metadata = default, metadata
        self.has_factory = isinstance(default, type)


def sent(default: Any, how: Send = Send.AS_IS) -> Any:
    """A field that may be sent. `default` is a value, or a class to call for one."""
    return Field(default, {Send: how})


def fields(kind: Record | type[Record]) -> tuple[Field, ...]:
    return kind._fields


def is_record(annotation: object) -> bool:
    return isinstance(annotation, type) and Record in annotation.__mro__


def replace(original: R, /, **changes: Any) -> R:
    return type(original)(**{field.name: getattr(original, field.name) for field in fields(original)} | changes)


if TYPE_CHECKING:
    from dataclasses import dataclass as record
else:

    def record(kind):
        for name, annotation in kind.__annotations__.items():
            if getattr(annotation, "__origin__", None) is not ClassVar:
                field = value if isinstance(value := getattr(kind, name), Field) else Field(value, {})
                field.name, field.type = name, annotation
                kind._fields += (field,)
                delattr(kind, name) if field.has_factory else setattr(kind, name, field.default)
        return kind


@cache
def defaults_of(kind: type[Record]) -> tuple[dict[str, Any], list[tuple[str, Callable[[], Any]]]]:
    """Each field's default, in order, and the fields whose default is made anew for each object."""
    factories = [(field.name, field.default) for field in fields(kind) if field.has_factory]
    return {field.name: field.default for field in fields(kind)}, factories


@cache
def _dataclass_like(kind: type[Record]) -> type:
    import dataclasses

    def declare(field: Field) -> Any:
        default: Any = {"default_factory" if field.has_factory else "default": field.default}
        return field.name, field.type, dataclasses.field(**default, metadata=field.metadata)

    return dataclasses.make_dataclass(kind.__name__, map(declare, fields(kind)), init=False, repr=False, eq=False)


class _FromDataclass:
    """One of the class attributes that make a dataclass."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, kind: Any) -> Any:
        return getattr(_dataclass_like(kind), self._name)


class Record:
    """An object of the dump."""

    # Fields that are written even when they hold their default.
    ALWAYS: ClassVar[tuple[str, ...]] = ()
    _fields: ClassVar[tuple[Field, ...]] = ()
    if TYPE_CHECKING:
        __dataclass_fields__: ClassVar[dict[str, Any]]
    else:
        __dataclass_fields__ = _FromDataclass()
        __dataclass_params__ = _FromDataclass()
        __match_args__ = _FromDataclass()
        __replace__ = replace

    def __init__(self, /, *values: Any, **named: Any) -> None:
        defaults, factories = defaults_of(type(self))  # type: ignore[arg-type]  # as in codec.decode
        given = dict(zip(defaults, values), **named)
        if len(given) < len(values) + len(named) or not given.keys() <= defaults.keys():
            raise TypeError(f"{type(self).__name__}() takes these arguments, each at most once: {', '.join(defaults)}")
        self.__dict__.update({**defaults, **{name: make() for name, make in factories}, **given})
        self.__post_init__()

    def __post_init__(self) -> None:
        # Fields that this release does not know, kept so that rewriting a dump loses nothing.
        self.unknown: dict[str, Any] = {}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(getattr(self, f.name) == getattr(other, f.name) for f in fields(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{f.name}={getattr(self, f.name)!r}' for f in fields(self))})"
