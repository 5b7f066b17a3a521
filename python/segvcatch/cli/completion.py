"""Turns a dump as it was captured into one that explains itself."""

from __future__ import annotations

from typing import Callable

from segvcatch.dump.errors import UserError
from segvcatch.dump.job import identify
from segvcatch.dump.model import Dump, SoftError
from segvcatch.findings import diagnose
from segvcatch.symbols import Options, symbolize


def complete(dump: Dump, options: Options | None = None) -> None:
    """Add names, the job's identity and findings. A stage that fails is noted in the dump, and the others still run."""
    stages: dict[str, Callable[[Dump], None]] = {
        "symbolize": lambda dump: symbolize(dump, options),
        "identify": identify,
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
