"""The settings: their names, defaults and checks.

Every job pays for this module at import, so it imports only what a bare interpreter has already loaded.
"""

import os

PREFIX = "SEGVCATCH_"
RUN_VARIABLE = "SEGVCATCH_RUN"  # no setting: it names the run, and so the recorder
WHY_VARIABLE = "SEGVCATCH_WHY"  # nor is this: in a run of `segvcatch why`, it is INPUTS:FOLDER
PYTEST_VARIABLE = "SEGVCATCH_PYTEST"  # or this, by which the plugin tells the reporter of the running test
MAX_STACK_BYTES = 64 << 20
_SECONDS_IN = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
MAX_HANG_SECONDS = 30 * _SECONDS_IN["d"]
LOCALS_MODES = ("none", "types", "values")  # in the order of the extension's enum


def _flag(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("it must be 0 or 1")
    return word in ("1", "true", "yes", "on")


def _folder(value: object) -> str:
    path = os.fsdecode(value) if isinstance(value, (str, bytes, os.PathLike)) else ""
    if not path or "\0" in path:
        raise ValueError("it must be the path of a folder")
    try:
        return os.path.abspath(os.path.expanduser(path))
    except OSError:
        raise ValueError("it is relative, and the working directory is gone") from None


def parse_duration(value: object) -> float:
    """Read a duration such as 90, "30s", "5m", "2h" or a timedelta, as seconds."""
    text = str(getattr(value, "total_seconds", lambda: value)()).strip()
    number = text.rstrip("smhdw")
    try:
        seconds = float(number) * _SECONDS_IN[text[len(number) :]]
    except (ValueError, KeyError):
        seconds = -1
    if not 0 <= seconds < float("inf"):
        raise ValueError("it must be a duration, such as 90, 30s, 5m or 2h")
    return seconds


def parse_timeout(value: object) -> float:
    if not 0 < (seconds := parse_duration(value)) <= _SECONDS_IN["d"]:
        raise ValueError("it must be above 0 and at most 24h")
    return seconds


def _hang_seconds(value: object) -> float:
    if (seconds := parse_duration(value)) > MAX_HANG_SECONDS:
        raise ValueError("it must be at most 30d, or 0 for never")
    return seconds


def _count(value: object) -> int:
    text = str(value).strip()
    if not (text.isascii() and text.isdigit() and int(text) > 0):
        raise ValueError("it must be a whole number above 0")
    return int(text)


def parse_size(value: object) -> int:
    """Read a number of bytes such as 65536, "64KiB" or "1 GB"."""
    text = str(value).strip().upper()
    number = text.rstrip("KMGTIB ")
    unit = text[len(number) :].strip().removesuffix("B")
    try:
        power = ("", "K", "M", "G", "T").index(unit.removesuffix("I"))
        size = int(float(number) * (1024 if unit.endswith("I") else 1000) ** power)
    except (ValueError, OverflowError):
        size = -1
    if size < 0:
        raise ValueError("it must be a number of bytes, such as 65536, 64KiB or 1GB")
    return size


def _stack_size(value: object) -> int:
    if (size := parse_size(value)) > MAX_STACK_BYTES:
        raise ValueError(f"it must be at most {MAX_STACK_BYTES}")
    return size


def _inputs_size(value: object) -> int:
    # Someone who takes it for a switch would save nothing.
    if (size := parse_size(value)) and not 4096 <= size <= 1 << 40:
        raise ValueError("it must be 0, or a size from 4KiB to 1TiB, such as 64MB")
    return size


def _folder_size(value: object) -> int:
    if not (size := parse_size(value)):
        raise ValueError("it must be above 0")
    return size


def _locals_mode(value: object) -> str:
    if (word := str(value).strip().lower()) not in LOCALS_MODES:
        raise ValueError("it must be none, types or values")
    return word


def _word(value: object) -> str:
    if not isinstance(value, str) or not value.strip().isprintable():
        raise ValueError("it must be one line of text")
    return value.strip()


def _web_url(value: object, starts: "tuple[str, ...]" = ("https://", "http://")) -> str:
    url = _word(value)
    if url and (not url.lower().startswith(starts) or url.lower() in starts):
        raise ValueError(f"it must start with {', '.join(starts[:-1])} or {starts[-1]}")
    return url


def _upload_url(value: object) -> str:
    return _web_url(value, ("https://", "http://", "s3://", "file://"))


def _sentry_dsn(value: object) -> str:
    dsn = _word(value)
    scheme, _, rest = dsn.partition("://")
    key, _, place = rest.partition("@")
    if dsn and not (scheme in ("https", "http") and key and place.partition("/")[2].strip("/")):
        raise ValueError("it must look like https://KEY@HOST/PROJECT")
    return dsn


_PARSERS = {
    "dir": _folder,
    "report": _flag,
    "hooks": _flag,
    "watch": _flag,
    "hang_seconds": _hang_seconds,
    "timeout": parse_timeout,
    "stack_bytes": _stack_size,
    "locals": _locals_mode,
    "inputs": _inputs_size,
    "upload_url": _upload_url,
    "upload_token": _word,
    "upload_memory": _flag,
    "sentry_dsn": _sentry_dsn,
    "otlp_url": _web_url,
    "notify_url": _web_url,
    "max_dumps": _count,
    "max_bytes": _folder_size,
}
DESTINATION_SETTINGS = ("upload_url", "sentry_dsn", "otlp_url")
URL_SETTINGS = (*DESTINATION_SETTINGS, "notify_url")
_SECRET = (*URL_SETTINGS, "upload_token")


class Settings:
    """The value of each setting. An empty string means that a destination or token is not set."""

    report: bool = True
    hooks: bool = True
    watch: bool = False
    hang_seconds: float = 300.0
    timeout: float = 23.0
    stack_bytes: int = 65536
    locals: str = "types"
    inputs: int = 0
    upload_url: str = ""
    upload_token: str = ""
    upload_memory: bool = False
    sentry_dsn: str = ""
    otlp_url: str = ""
    notify_url: str = ""
    max_dumps: int = 2000
    max_bytes: int = 1_000_000_000

    def __init__(self) -> None:
        state = os.environ.get("XDG_STATE_HOME", "")
        if not os.path.isabs(state):
            state = os.path.join(os.path.expanduser("~"), ".local", "state")
        self.dir: str = os.path.join(state, "segvcatch") if os.path.isabs(state) else spare_folders()[0]

    def update(self, values: "dict[str, object]") -> None:
        """Set all of `values` or, if one is bad, raise and set none. None restores a default."""
        parsed = {}
        for name, value in values.items():
            if name not in _PARSERS:
                raise TypeError(f"segvcatch has no setting {name!r}; it has {', '.join(_PARSERS)}")
            parsed[name] = getattr(Settings(), name) if value is None else _parse(name, name, value)
        vars(self).update(parsed)
        self.defer_to_why()

    def defer_to_why(self) -> None:
        """A run of `segvcatch why` sends nothing and leaves the dump folder alone, whatever the job asks for."""
        inputs, _, folder = os.environ.get(WHY_VARIABLE, "").partition(":")
        if folder and inputs.isdecimal():
            vars(self).update(dict.fromkeys(_SECRET, ""), dir=folder, inputs=int(inputs), report=False, watch=False)

    @property
    def has_destination(self) -> bool:
        return any(getattr(self, name) for name in DESTINATION_SETTINGS)

    def as_variables(self) -> "list[str]":
        """The NAME=value lines from which `from_environment` gives these settings again."""
        return [f"{PREFIX}{name.upper()}={getattr(self, name)}" for name in _PARSERS]


def _parse(name: str, label: str, value: object) -> object:
    try:
        return _PARSERS[name](value)
    except ValueError as error:
        shown = label if name in _SECRET else f"{label}={value!r}"
        raise ValueError(f"{shown} is not valid: {error}") from None


def from_environment() -> "tuple[Settings, list[str]]":
    """The settings that the environment gives, and a sentence for each bad one, which keeps its default."""
    settings, problems = Settings(), []
    for name in _PARSERS:
        variable = PREFIX + name.upper()
        if value := os.environ.get(variable):
            try:
                setattr(settings, name, _parse(name, variable, value))
            except ValueError as error:
                problems.append(f"{error}; using the default")
    settings.defer_to_why()
    return settings, problems


def parse_job(rank: object, world_size: object, job_id: object) -> "dict[str, int | str]":
    """The arguments of `set_job` that were given, or raise ValueError."""
    job: dict[str, int | str] = {}
    for name, value, least in (("rank", rank, 0), ("world_size", world_size, 1)):
        if value is not None:
            text = str(value).strip()
            if not (text.isascii() and text.isdigit() and least <= int(text) < 1 << 31):
                raise ValueError(f"{name}={value!r} is not valid: it must be a whole number from {least}")
            job[name] = int(text)
    if len(job) == 2 and int(job["rank"]) >= int(job["world_size"]):
        raise ValueError(f"rank={rank!r} is not valid: it must be less than world_size, {world_size!r}")
    if job_id is not None:
        job["id"] = text = str(job_id).strip()
        if not (text.isprintable() and 0 < len(text.encode()) < 256):
            raise ValueError(f"id={job_id!r} is not valid: it must be one line of text, under 256 bytes")
    return job


def switch(variable: str, default: bool) -> "tuple[bool, list[str]]":
    """Like `from_environment`, for a variable that is on or off and has no keyword."""
    value = os.environ.get(variable)
    try:
        return (_flag(value) if value else default), []
    except ValueError as error:
        return default, [f"{variable}={value!r} is not valid: {error}; using the default"]


def spare_folders() -> "list[str]":
    """The private folders that take a dump when the dump folder cannot, in the order that they are tried."""
    user = os.geteuid() if hasattr(os, "geteuid") else 0
    return [f"{start}{user}" for start in spare_folder_starts()]


def spare_folder_starts() -> "list[str]":
    """Those paths without the user's id at their end. The capture adds the id that the process has by then."""
    parents = dict.fromkeys((os.environ.get("TMPDIR", ""), "/tmp", "/var/tmp", "/dev/shm"))
    return [os.path.join(parent, "segvcatch-") for parent in parents if parent.startswith("/")]
