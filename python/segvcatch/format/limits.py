"""How large a dump may be. Each limit lies well above what real jobs produce, and a file past one is refused."""

MAX_BYTES = 256 << 20  # once unpacked; a torch job's dump has under 300 KB, and 500 threads add about 1 MB
MAX_CONTAINERS = 2_000_000  # objects and lists: 2,000 threads with 500 frames each come to about this
MAX_VALUES = 24_000_000
MAX_DEPTH = 64  # the format nests 7 deep
MAX_JOURNAL_LINES = 1_000_000  # a recorder compacts its journal long before
MAX_JOURNAL_DUMPS = 50_000  # its processes and their briefs, all of one host
CORE_HEAD_BYTES = 1 << 20  # tell a core from other files, since they hold the first block of any compressed one
MAX_DIGITS = 400  # of a number; Python 3.9 takes quadratic time to read a longer one


class Unreadable(Exception):
    """Why some bytes are not a dump. The reader puts the file's name before it."""


class OtherKind(Unreadable):
    """They are no damaged dump, but something else."""

    def __str__(self) -> str:
        return f"not a segvcatch dump: {self.args[0]}"


def check_counts(text: str) -> None:
    """Raise Unreadable if parsing this JSON would make too many objects."""
    if len(text) > MAX_CONTAINERS:
        if text.count("{") + text.count("[") > MAX_CONTAINERS:
            raise Unreadable(f"it has more than {MAX_CONTAINERS:,} objects and lists, the limit for a dump")
        if text.count(",") > MAX_VALUES:
            raise Unreadable(f"it has more than {MAX_VALUES:,} values, the limit for a dump")


def too_large(when: str = "") -> Unreadable:
    return Unreadable(f"it is larger than {MAX_BYTES >> 20} MiB{when}, the limit for a dump")


def too_deep() -> Unreadable:
    return Unreadable(f"it nests more than {MAX_DEPTH} deep, the limit for a dump")
