"""The parameters of a function or an inlined call, in the order of the source."""

from __future__ import annotations

from segvcatch.symbols.dwarf import constants as dw
from segvcatch.symbols.dwarf.entries import Entry

MAX_PARAMETERS = 64  # LAPACK's longest lists have about 40


def parameters_of(instance: Entry) -> list[Entry]:
    """An optimized instance may list them in any order, or omit some. For those, the declared entry stands in."""
    *_, declared = instance.origins()
    found = {parameter: parameter for parameter in _listed(declared)}
    for parameter in _listed(instance):
        *_, origin = parameter.origins()
        found[origin] = parameter
    return list(found.values())[:MAX_PARAMETERS]


def _listed(function: Entry) -> list[Entry]:
    children = function.children(dw.TAG_formal_parameter, dw.TAG_GNU_formal_parameter_pack)[:MAX_PARAMETERS]
    return [
        parameter
        for child in children
        for parameter in ([child] if child.tag == dw.TAG_formal_parameter else child.children(dw.TAG_formal_parameter))
    ]
