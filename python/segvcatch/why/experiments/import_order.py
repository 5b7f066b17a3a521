"""Imports the package that crashes before the others."""

from __future__ import annotations

from collections.abc import Iterator

from segvcatch.format.model import Module
from segvcatch.phrases import listing
from segvcatch.stack.imports import import_chain
from segvcatch.stack.owners import installed_name, is_extension
from segvcatch.why.case import Case
from segvcatch.why.experiments.experiment import Experiment, Promise

_MAX_SUSPECTS = 2


def promise(case: Case) -> Promise:
    clashes = case.original.has_finding("symbol-collision", "duplicate-runtime", "foreign-library", "library-load")
    return Promise.FIRST if clashes or import_chain(case.fault.dump, case.fault.calls) else Promise.POSSIBLE


def _package(module: Module | None) -> str | None:
    """The name that imports it."""
    is_importable = module and module.package and (module.package.kind != "python" or is_extension(module))
    top = (installed_name(module.path) or "").partition("/")[0].partition(".")[0] if module and is_importable else ""
    is_vendored = module and ".libs/" in module.path  # the folder has the distribution's name
    return top if not is_vendored and top.isidentifier() and top != "segvcatch" else None


def propose(case: Case) -> Iterator[Experiment]:
    dump = case.fault.dump
    loaded = list(
        dict.fromkeys(filter(None, map(_package, sorted(dump.modules, key=lambda each: each.load_order or 0))))
    )
    standard = {_package(module) for module in dump.modules if module.package and module.package.kind == "python"}
    importing = [name.partition(".")[0] for name in reversed(import_chain(dump, case.fault.calls))]
    suspects = dict.fromkeys(filter(None, [*importing, *(_package(call.module) for call in case.fault.calls)]))
    for package in [name for name in suspects if name in loaded][:_MAX_SUSPECTS]:
        # Nearly every package imports NumPy and the standard library itself.
        earlier = [name for name in loaded[: loaded.index(package)] if name != "numpy" and name not in standard]
        named = [
            name for name in earlier if case.setup.script and f"import {name}" in case.script.preamble()
        ] or earlier
        if earlier:
            yield Experiment(
                "import-order",
                f"with {package} imported first",
                case.setup.with_change("import_first", package, *earlier)._replace(is_cold=True),
                f"when {listing(named, 3, 'or')} is imported before {package}",
                f"import {package} before {listing(named, 3)}",
            )
