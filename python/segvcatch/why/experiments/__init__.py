"""The changes that `segvcatch why` tries. Each file has `promise(case)` and `propose(case)`, and a line here."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from segvcatch.why.case import Case
from segvcatch.why.experiments import import_order, instruction_sets, odd_values, stack_size, thread_pools, threads
from segvcatch.why.experiments.experiment import Experiment, Promise


class Family(Protocol):
    def promise(self, case: Case) -> Promise:
        """What the dump's evidence says of these changes."""

    def propose(self, case: Case) -> Iterator[Experiment]: ...


# Of two with the same promise, the earlier one says more: a larger stack also ends a recursion that NaN has made deep.
FAMILIES: tuple[Family, ...] = (threads, odd_values, import_order, instruction_sets, stack_size, thread_pools)
