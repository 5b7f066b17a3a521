"""Turns a dump as it was captured into one that explains itself."""

from __future__ import annotations

from typing import Callable

from segvcatch.diagnosis import diagnose
from segvcatch.format.errors import UserError
from segvcatch.format.job import identify
from segvcatch.format.model import Dump, SoftError
from segvcatch.privacy.dump_masking import mask_dump
from segvcatch.stack.context import event_context
from segvcatch.symbols import Options, symbolize


def complete(dump: Dump, options: Options | None = None) -> None:
    """Add names, source lines, arguments, the job, the context and findings. A failed stage is noted; the rest run."""
    stages: dict[str, Callable[[Dump], None]] = {
        "symbolize": lambda dump: symbolize(dump, options),
        "arguments": lambda dump: _add_arguments(dump, options or Options()),
        "mask": mask_dump,  # before any finding quotes what was added
        "identify": identify,
        "context": _adopt_callers_context,
        "diagnose": diagnose,
    }
    dump.soft_errors = [error for error in dump.soft_errors if error.stage not in stages]
    for stage, run in stages.items():
        try:
            run(dump)
        except UserError:
            raise
        except Exception as error:
            dump.soft_errors.append(SoftError(stage, f"segvcatch failed with {error!r:.300}; please report this"))


def _add_arguments(dump: Dump, options: Options) -> None:
    if _was_taken_with_values(dump):
        from segvcatch.symbols.arguments import add_arguments

        add_arguments(dump, options)


def _was_taken_with_values(dump: Dump) -> bool:
    """Only SEGVCATCH_LOCALS=values records floating-point registers, or any of a second frame."""
    thread = dump.event_thread
    registers = [frame.registers for frame in thread.frames if frame.registers] if thread else []
    return len(registers) > 1 or any("xmm0lo" in each or "d0" in each for each in registers)


def _adopt_callers_context(dump: Dump) -> None:
    dump.context = event_context(dump)
