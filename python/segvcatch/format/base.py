"""What the classes of model.py are made with: their base class, and the mark of a field that may be sent."""

from dataclasses import dataclass, field, fields
from enum import Enum, auto
from functools import cache
from typing import TYPE_CHECKING, Any, Callable, ClassVar

__all__ = ["Record", "Send", "defaults_of", "record", "sent"]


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


def sent(default: Any, how: Send = Send.AS_IS) -> Any:
    """A field that may be sent. `default` is a value, or a class to call for one."""
    if isinstance(default, type):
        return field(default_factory=default, metadata={Send: how})
    return field(default=default, metadata={Send: how})


# The reporter builds these classes while a process waits to die. So they share one __init__, __eq__ and __repr__, and
# each has a docstring: generating those takes several times as long as all the rest.
if TYPE_CHECKING:
    from dataclasses import dataclass as record
else:
    record = dataclass(init=False, repr=False, eq=False)


@cache
def defaults_of(kind: "type[Record]") -> tuple[dict[str, Any], list[tuple[str, Callable[[], Any]]]]:
    """Each field's default, in order, and the fields whose default is made anew for each object."""
    factories = [(one.name, one.default_factory) for one in fields(kind) if callable(one.default_factory)]
    return {one.name: one.default for one in fields(kind)}, factories


@record
class Record:
    """An object of the dump."""

    # Fields that are written even when they hold their default.
    ALWAYS: ClassVar[tuple[str, ...]] = ()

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
