"""Try crashes, watching, hunting and each destination here, and say what works and what to do about the rest.

The exit status is 1 if a crash would be lost here. Destinations are contacted, but nothing is uploaded, and the
dumps are removed again.

examples:
  segvcatch doctor
  srun segvcatch doctor          on a compute node, as the job would run
  segvcatch doctor --json
"""

from __future__ import annotations

import argparse
import json
import tempfile
from collections.abc import Iterator
from dataclasses import asdict

from segvcatch import _arming, _settings
from segvcatch.doctor import Check
from segvcatch.doctor.crashes import check_crashes
from segvcatch.doctor.destinations import check_destinations
from segvcatch.doctor.hunt_check import check_hunting
from segvcatch.doctor.watch_check import check_watching
from segvcatch.format.printable import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print `ok` and `checks` as JSON")


def run(options: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(prefix="segvcatch-doctor-") as scratch:
        checks = list(examine(scratch))
    is_ok = all(check.status != "failed" for check in checks)
    if options.json:
        print(json.dumps({"ok": is_ok, "checks": [asdict(check) for check in checks]}, indent=2))
    else:
        for check in checks:
            print(printable(f"{check.status:8} {check.name:12} {check.detail}. {check.advice or ''}".rstrip()))
        print("\nA crash would be caught here." if is_ok else "\nA crash would be LOST here.")
    return 0 if is_ok else 1


def examine(scratch: str) -> Iterator[Check]:
    settings, problems = _settings.from_environment()
    for problem in problems:
        yield Check("settings", "warning", problem, "Correct it or unset it.")
    if _arming.why_absent:
        advice = "Crashes are caught by CPython on Linux with glibc; there, install segvcatch again."
        yield Check("handlers", "failed", f"the extension cannot be loaded: {_arming.why_absent}", advice)
        return
    if not _settings.switch("SEGVCATCH", default=True)[0]:
        yield Check("handlers", "failed", "SEGVCATCH=0 keeps the import from installing the handlers", "Unset it.")
        return

    yield from (crashes := list(check_crashes(scratch, settings)))
    if all(check.status != "failed" for check in crashes):
        yield check_watching(scratch, any(check.name == "hooks" and check.status == "ok" for check in crashes))
        yield check_hunting(scratch)
    yield from check_destinations(settings)
