"""Gives the call all its data, in pieces. To give it less would prove nothing."""

from __future__ import annotations

from segvcatch.phrases import listing
from segvcatch.why.experiments.experiment import Experiment
from segvcatch.why.setups import Setup
from segvcatch.why.shrink_data import Threshold

_MOST_PIECES = 1000


def in_pieces(whole: Setup, threshold: Threshold) -> Experiment | None:
    """`whole` is from before shrinking. If the values matter too, then a piece may only lack the bad ones."""
    script, names, piece = whole.script, threshold.names, threshold.length // 2
    length = script.variables[names[0]].shape[0] if script else 0
    if not script or not threshold.is_for_any_values or length > piece * _MOST_PIECES:
        return None
    listed = ", ".join(names) + ","
    pieces = f"[[_whole[_at : _at + {piece}] for _whole in ({listed})] for _at in range(0, {length}, {piece})]"
    label = listing([f"`{name}`" for name in names])
    return Experiment(
        "oversized-input",
        f"with all of {label} in pieces of {piece:,} {threshold.unit}",
        whole.with_script(script.in_loop(f"for {listed} in {pieces}")),
        f"when {label} {'has' if len(names) == 1 else 'have'} {threshold.amount} or more",
        f"pass {label} in pieces of {piece:,} {threshold.unit}",
        names,
    )
