"""Masks secrets in text, and makes the copy of a dump that may leave the machine. docs/privacy.md has the rules."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from functools import lru_cache, partial

from segvcatch.dump.codec import decode, encode
from segvcatch.dump.model import Dump, Frame, Local, Memory, Record, Scalar

MASK = "***"
# A shorter value of a secret variable, such as "1" or "true", would match innocent text.
_SHORTEST_KNOWN_SECRET = 6

_ALWAYS_SECRET = re.compile("password|passwd|passphrase|secret|apikey|accesskey|privatekey")
_SECRET_ENDINGS = ("token", "credential", "credentials", "authorization", "cookie", "signature")
_SECRET_LAST_WORDS = frozenset({"key", "pass", "pwd", "pw", "pat", "auth", "dsn", "sig", "jwt", "bearer"})
_HARMLESS_LAST_WORDS = frozenset({"file", "path", "dir", "name"})
# These keys name the input that crashed, which is what the context is for.
_DATA_KEYS = frozenset(
    {"sample", "shard", "object", "row", "record", "item", "batch", "data", "image", "label", "text", "input"}
    | {"cache", "sort", "primary", "partition"}
)

# Each pattern starts only where a run of its characters starts, so that long text takes linear time.
_NAME = r"(?<![\w.-])(?P<name>[\w.-]{1,80})"
_QUOTED = r"""\"[^"\n]*"?|'[^'\n]*'?"""
_SCHEME = r"(?:(?i:bearer|basic|token) +)?"
_LABEL = re.compile(_NAME + r"""(?:\\?["'])?(?:[ \t]{0,4}(?:=(?!=)|:(?!:))[ \t]{0,4}|(?P<space>[ \t]{1,4}))""")
_VALUE = re.compile(rf"""[bf]?(?:{_QUOTED})|{_SCHEME}[^\s&"']+""")
# The second form is a password with a slash, as AWS's have. Digits and a slash are a port and a path.
_USER_INFO = re.compile(r"""(?<=://)(?:[^\s/"']+|[^\s/:@"']+:(?!\d+/)[^\s@"']{1,200})(?=@)""")
_KNOWN_SHAPES = re.compile(
    r"(?<![\w-])(?:(?:AKIA|ASIA)[A-Z0-9]{16}|(?:gh[pousr]|hf|[rs]k_live)_[A-Za-z0-9]{16,}|AIza[\w-]{30,}"
    r"|(?:github_pat_|glpat-|sk-|xox[abprs]-|pypi-|sntry[su]_|wandb_v1_)[\w-]{16,}|eyJ[\w-]{8,}\.[\w-]+\.[\w-]*)"
    r"|(?<=[Bb]earer )[\w.~+/=-]{8,}|(?<=hooks\.slack\.com/services/)[\w/]+"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\s\S]*"
)


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Whether a flag, variable or key of this name probably holds a secret: `--hf-token` does, `max_tokens` not."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if not words or words[-1] in _HARMLESS_LAST_WORDS or name == "__key__":
        return False
    if words[-1] == "key" and len(words) > 1 and words[-2] in _DATA_KEYS:
        return False
    last = words[-1]
    return last in _SECRET_LAST_WORDS or last.endswith(_SECRET_ENDINGS) or bool(_ALWAYS_SECRET.search("".join(words)))


def mask(text: str) -> str:
    """`text` with each secret that can be recognized replaced by ***."""
    return _mask(text, _known_secrets())


def mask_source(line: str) -> str:
    """Like `mask`, for a line of code, where only a literal can be a secret and `key=len` is none."""
    return _mask(line, _known_secrets(), literals_only=True)


def _mask(text: str, known: Iterable[str], literals_only: bool = False) -> str:
    for secret in known:
        text = text.replace(secret, MASK)
    text = _KNOWN_SHAPES.sub(MASK, _USER_INFO.sub(MASK, text))
    parts, done = [], 0
    for label in _LABEL.finditer(text):
        name = label["name"]
        if label.start() < done or (label["space"] and not name.startswith("-")) or not is_secret_name(name):
            continue
        value = _VALUE.match(text, label.end())
        if not value or (label["space"] and value[0].startswith("--")):
            continue
        quote = value[0][-1] if value[0][-1] in "\"'" else ""
        in_literal = name.startswith("-") or text[label.start() - 1 : label.start()] in ("?", "&")
        if quote or in_literal or not literals_only:
            parts += [text[done : value.start()], quote, MASK, quote]
            done = value.end()
    return "".join([*parts, text[done:]])


def _known_secrets() -> list[str]:
    """The values of this process's secret variables, longest first. In the reporter, they are the job's."""
    values = {value.strip() for name, value in os.environ.items() if name != "PWD" and is_secret_name(name)}
    for name in ("SEGVCATCH_UPLOAD_URL", "SEGVCATCH_SENTRY_DSN"):
        values.update(part for found in _USER_INFO.findall(os.environ.get(name, "")) for part in found.split(":")[-1:])
    # A path says where a secret is kept, and is none itself.
    secrets = (value for value in values if len(value) >= _SHORTEST_KNOWN_SECRET and not os.path.exists(value))
    return sorted(secrets, key=len, reverse=True)


def for_sending(dump: Dump, keep_memory: bool) -> Dump:
    """A copy of `dump` with its secrets masked, and with no raw memory or values of locals unless `keep_memory`."""
    copy = decode(Dump, encode(dump))
    if not keep_memory:
        _withhold(copy)
        copy.withheld = list(dict.fromkeys([*copy.withheld, "memory", "local_values"]))
    known = _known_secrets()
    text = lru_cache(maxsize=None)(partial(_mask, known=known))
    source = lru_cache(maxsize=None)(partial(_mask, known=known, literals_only=True))

    process, crash = copy.process, copy.crash_info
    process.command_line = _mask_arguments(process.command_line, text)
    process.environment = {name: str(value) for name, value in _mask_values(dict(process.environment), text).items()}
    copy.context = _mask_values(copy.context, text)
    copy.job.task = copy.job.task and text(copy.job.task)
    crash.assertion = crash.assertion and text(crash.assertion)
    if crash.exception and crash.exception.message:
        crash.exception.message = text(crash.exception.message)
    for crumb in copy.breadcrumbs:
        crumb.message = text(crumb.message)
    for error in copy.soft_errors:
        error.message = text(error.message)
    for finding in copy.findings:
        finding.summary, finding.advice = text(finding.summary), text(finding.advice)
        finding.evidence = [text(line) for line in finding.evidence]
    for thread in copy.threads:
        thread.context = _mask_values(thread.context, text)
        thread.thread_name = thread.thread_name and text(thread.thread_name)
        for frame in thread.frames:
            _mask_frame(frame, text, source)
    return copy


def _withhold(record: Record) -> None:
    """Goes by type and not by name, so that a field of memory that is added to the model is withheld too."""
    if isinstance(record, Local):
        record.value = None
    for name, value in vars(record).items():
        if isinstance(value, Memory):
            setattr(record, name, None)
        elif isinstance(value, Record):
            _withhold(value)
        elif isinstance(value, list) and value and isinstance(value[0], Record):
            value[:] = [item for item in value if not isinstance(item, Memory)]
            for item in value:
                _withhold(item)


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


def _mask_values(values: dict[str, Scalar], text: Callable[[str], str]) -> dict[str, Scalar]:
    masked = {name: text(value) if isinstance(value, str) else value for name, value in values.items()}
    secret = (name for name, value in values.items() if is_secret_name(name) and value not in (None, True, False))
    return masked | dict.fromkeys(secret, MASK)


def _mask_frame(frame: Frame, text: Callable[[str], str], source: Callable[[str], str]) -> None:
    frame.source_line = frame.source_line and source(frame.source_line)
    for inline in frame.inlines:
        inline.source_line = inline.source_line and source(inline.source_line)
    for local in frame.locals:
        if local.value is not None:
            local.value = MASK if is_secret_name(local.name) else text(local.value)
