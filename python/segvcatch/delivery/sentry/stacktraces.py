"""A dump's threads, frames and modules, as Sentry takes them."""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterable
from itertools import islice

from segvcatch.delivery.sentry.field_limits import NAME_BYTES, PATH_BYTES, Json, nonempty, one_line, tag_name
from segvcatch.format.model import Dump, Frame, Inline, Module, Thread
from segvcatch.report.threads import other_threads
from segvcatch.stack.owners import is_users_code
from segvcatch.symbols.debug_id import debug_id

_OUTERMOST_SHARE = 5  # a fifth of the frames kept of a deep stack are its outermost, which show how it began
ARCHITECTURES = {"amd64": "x86_64", "arm64": "arm64"}
_TRUST = {"frame_pointer": "fp", "scan": "scan", "cfi": "cfi", "context": "context"}


def distinct_threads(dump: Dump) -> list[tuple[Thread, int]]:
    """One thread for each stack, and how many have it. Those that run Python come first, then the rarest."""
    alike: dict[object, list[Thread]] = {}
    for thread in other_threads(dump):
        alike.setdefault(tuple((f.offset, f.function, f.line) for f in thread.frames), []).append(thread)
    groups = sorted(alike.values(), key=lambda group: (not group[0].runs_python, len(group)))
    return [(group[0], len(group)) for group in groups]


def thread_entry(dump: Dump, thread: Thread, count: int, frames: int) -> Json:
    name = one_line(thread.thread_name, 80) or ""
    is_current = thread is dump.event_thread
    return nonempty(
        id=thread.thread_id,
        name=f"{name} (and {count - 1} more with this stack)".lstrip() if count > 1 else name,
        crashed=is_current and dump.is_crash,
        current=is_current,
        main=thread.thread_id == dump.pid,
        state="holds the GIL" if thread.holds_gil else None,
        stacktrace=stacktrace(dump, thread.frames, frames),
    )


def stacktrace(dump: Dump, stack: list[Frame], limit: int) -> Json | None:
    """Sentry wants the oldest frame first, and inlined calls as frames."""
    calls = [(frame, inline or frame) for frame in stack for inline in (*frame.inlines, None)]
    if not (calls and limit):
        return None
    calls.reverse()
    omitted = None
    if len(calls) > limit:
        start = limit // _OUTERMOST_SHARE
        omitted = [start, start + len(calls) - limit]
        del calls[omitted[0] : omitted[1]]
    first = next((frame for frame in stack if frame.is_native), Frame())
    registers = {tag_name(name): hex(value) for name, value in islice(first.registers.items(), 40)}
    frames = [_frame(dump, frame, call) for frame, call in calls]
    return nonempty(frames=frames, frames_omitted=omitted, registers=registers)


def _frame(dump: Dump, frame: Frame, call: Frame | Inline) -> Json:
    function = call.function
    if function and call is frame and frame.name_doubt:
        function = f"(unsure) {function}"
    result = nonempty(
        platform="native" if frame.is_native else "python",
        function=one_line(function, NAME_BYTES),
        filename=one_line(call.file and call.file.rpartition("/")[2], 128),
        abs_path=one_line(call.file, PATH_BYTES),
        lineno=call.line if call.line and 0 < call.line < 1 << 32 else None,
        context_line=one_line(call.source_line, NAME_BYTES),
        in_app=is_users_code(frame, dump),
    )
    if not frame.is_native:
        shown = {local.name: f"{local.value} ({local.type})" if local.value else local.type for local in frame.locals}
        return result | nonempty(
            vars={one_line(name, 64): one_line(text, 128) for name, text in islice(shown.items(), 20)}
        )
    module = dump.module_at(frame.instruction)
    return result | nonempty(
        instruction_addr=None if frame.offset is None else hex(frame.offset),
        package=one_line(module.path if module else frame.module, PATH_BYTES),
        trust=_TRUST.get(frame.trust or ""),
    )


def debug_images(dump: Dump, threads: Iterable[Thread], count: int) -> list[Json]:
    """The modules that have a build id; first those of the stacks, in case there is no room for all."""
    used = (dump.module_at(frame.instruction) for thread in threads for frame in thread.frames)
    modules = {module.base_addr: module for module in [*used, *dump.modules] if module and _has_identity(module)}
    return [
        nonempty(
            type="elf",
            code_id=module.code_id,
            debug_id=str(uuid.UUID(breakpad[:32])) if (breakpad := debug_id(module.code_id)) else None,
            code_file=one_line(module.path or module.filename or "?", PATH_BYTES),
            image_addr=hex(module.base_addr),
            image_size=module.end_addr - module.base_addr,
            image_vmaddr=hex(max(module.base_addr - module.load_bias, 0)),
            arch=ARCHITECTURES.get(dump.system_info.cpu_arch or ""),
        )
        for module in islice(modules.values(), count)
    ]


def _has_identity(module: Module) -> bool:
    return module.end_addr > module.base_addr and re.fullmatch(r"([0-9a-f]{2}){4,64}", module.code_id or "") is not None
