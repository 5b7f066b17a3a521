"""The kinds of value that can be written as source, cut and made ordinary. Each is one file, and one line here."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from segvcatch.replay.values import arrays, arrow, built_in, other_tensors, sparse, tables, tensors
from segvcatch.replay.values.kind import Context, Kind, Oddity

KINDS: tuple[Kind, ...] = (
    *(built_in.Scalar(), built_in.Text(), built_in.Stream(), built_in.Items(), built_in.Dictionary()),
    *(arrays.Array(), tensors.Tensor(), other_tensors.OtherTensor(), sparse.SparseTensor(), sparse.SparseMatrix()),
    *(arrow.Array(), arrow.Chunks(), arrow.Table(), tables.Series(), tables.Frame(), tables.PolarsFrame()),
)
_MAX_DEPTH = 4


def kind_of(value: object) -> Kind:
    return next((kind for kind in KINDS if kind.matches(value)), Kind())


def oddities_of(value: Any, label: str, context: Context, depth: int = 0) -> Iterator[Oddity]:
    """Those of its parts come first, since they say more."""
    kind = kind_of(value)
    for template, part, rebuild in kind.parts(value) if depth < _MAX_DEPTH else ():
        for odd in oddities_of(part, template.replace("{}", label), context, depth + 1):
            with contextlib.suppress(Exception):
                placebo = None if odd.placebo is None else rebuild(odd.placebo)
                yield odd._replace(fixed=rebuild(odd.fixed), placebo=placebo)
    with contextlib.suppress(Exception):  # such as a dtype that lacks an operation
        yield from kind.oddities(value, label, context)
