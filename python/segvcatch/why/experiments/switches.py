"""Picks the environment variables that steer the libraries of a crash."""

from __future__ import annotations

import re
from collections.abc import Mapping

from segvcatch.phrases import listing
from segvcatch.why.case import Case


def switches_for(case: Case, table: Mapping[str, Mapping[str, str]]) -> tuple[dict[str, str], str] | None:
    """Those of the innermost library that has any, and words for them. The table's keys are patterns of file names."""
    files = (call.module.filename for call in case.fault.calls if call.module and call.role == "library")
    rows = ([table[pattern] for pattern in table if re.search(pattern, file)] for file in files)
    variables = {name: value for row in next(filter(None, rows), []) for name, value in row.items()}
    words = listing([f"{name}={value}" for name, value in variables.items()], len(variables))
    return (variables, words) if variables else None
