"""What may be odd about the numbers of an array, a tensor or a list."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from segvcatch.replay.values.kind import Context, Oddity

Function = Callable[[Any], Any]  # of one number, or of all at once
_LARGEST_INDEX = (1 << 31) - 1
_LOWEST_INTEGERS = (-(1 << 31), -(1 << 63))
_MAX_LENGTHS = 3
_OUTLIER_FACTOR = 1000
# To make one of these smaller is to do less work.
_COUNTS = re.compile(r"(?i)len|size|shape|count|ptr|offset|split|repeat")


class Numbers(NamedTuple):
    is_integer: bool
    low: Any
    high: Any
    is_sorted: Callable[[], bool]
    chosen: Callable[[Function], list[Any]]  # some of those that pass a test
    replaced: Callable[[Function, Function], Any]  # a copy, in which a function is applied to those that pass a test


def of_array(array: Any, is_integer: bool, copy: Callable[[], Any], finish: Function = lambda array: array) -> Numbers:
    """NumPy and torch spell all of this alike."""

    def replaced(test: Function, change: Function) -> Any:
        result, mask = copy(), test(array)
        result[mask] = change(array[mask])
        return finish(result)

    flat = array.reshape(-1)
    low, high = (array.min().item(), array.max().item()) if is_integer else (None, None)
    return Numbers(
        is_integer,
        low,
        high,
        lambda: bool((flat[1:] >= flat[:-1]).all()),
        lambda test: flat[test(flat)][:1001].tolist(),
        replaced,
    )


def of_list(items: Any) -> Numbers:
    return Numbers(
        all(type(item) is int for item in items),
        min(items),
        max(items),
        lambda: list(items) == sorted(items),
        lambda test: list(filter(test, items)),
        lambda test, change: type(items)(change(item) if test(item) else item for item in items),
    )


def number_oddities(numbers: Numbers, label: str, context: Context) -> Iterator[Oddity]:
    return _of_integers(numbers, label, context) if numbers.is_integer else _of_floats(numbers, label)


def _median(numbers: Numbers, test: Function) -> Any:
    some = sorted(numbers.chosen(test), key=abs)
    return some[len(some) // 2] if some else 1


def _of_floats(numbers: Numbers, label: str) -> Iterator[Oddity]:
    def is_ordinary(x: Any) -> Any:
        return abs(x) < _LARGEST_INDEX

    ordinary = _median(numbers, is_ordinary)
    tests: dict[str, Function] = {
        "NaN": lambda x: x != x,
        "infinity": lambda x: abs(x) == math.inf,
        "huge values": lambda x: (abs(x) >= _LARGEST_INDEX) & (abs(x) < math.inf),
    }
    found = {name: test for name, test in tests.items() if numbers.chosen(test)}
    if len(found) > 1:  # each of them may be enough
        found[" and ".join(found)] = lambda x: is_ordinary(x) ^ True
    # A library may refuse one replacement, or crash on it too.
    for number, (name, test) in itertools.product(dict.fromkeys((ordinary, 0)), found.items()):
        plural = name.replace("NaN", "NaNs").replace("infinity", "infinities")
        is_huge = name == "huge values"
        yield Oddity(
            "odd-value" if is_huge else "non-finite-input",
            f"{label} holds {f'{max(numbers.chosen(test), key=abs):.3g}' if is_huge else name}",
            f"with the {plural} of {label} {'replaced' if number else 'set to 0'}",
            f"drop or replace the {plural} of {label} before the call",
            numbers.replaced(test, lambda _, number=number: number),  # type: ignore[misc]
            numbers.replaced(test, lambda x: x),
        )


def _of_integers(numbers: Numbers, label: str, context: Context) -> Iterator[Oddity]:
    def out_of_range(oddity: str, wanted: str, test: Function, change: Function, step: int) -> Oddity:
        # If other values out of range end the crash too, then it was not the range that mattered.
        placebo = numbers.replaced(test, lambda x: x + step)
        remedy = f"check before the call that the values of {label} are {wanted}"
        fixed = numbers.replaced(test, change)
        return Oddity(
            "index-out-of-range",
            f"{label} holds {oddity}",
            f"with the values of {label} {wanted}",
            remedy,
            fixed,
            placebo,
        )

    def odd(finding: str, number: int, words: str = "") -> Oddity:
        change, remedy = (
            f"with that value of {label} replaced",
            f"check before the call that {label} does not hold {number:,}",
        )
        fixed = numbers.replaced(lambda x: x == number, lambda x: x * 0 + 1)
        return Oddity(finding, f"{label} holds {number:,}{words}", change, remedy, fixed)

    if numbers.low in _LOWEST_INTEGERS:
        yield odd("odd-value", numbers.low, ", the lowest integer, which is what NaN converts to")
    if context.is_arithmetic and numbers.chosen(lambda x: x == 0):
        yield odd("zero-input", 0)
    if numbers.low < 0:
        yield out_of_range(f"the negative value {numbers.low:,}", "0 or more", lambda x: x < 0, lambda x: x * 0, -1)
    lengths = dict(reversed(context.lengths))
    if _COUNTS.search(label) or (numbers.high in lengths and numbers.is_sorted()):
        return
    for length in sorted((each for each in lengths if 1 < each <= numbers.high), reverse=True)[:_MAX_LENGTHS]:
        oddity = f"{numbers.high:,}, which is out of range for {lengths[length]}"
        yield out_of_range(oddity, f"below {length:,}", lambda x, n=length: x >= n, lambda x, n=length: x % n, 1)  # type: ignore[misc]
    usual = abs(_median(numbers, lambda x: x == x))
    limit = max(usual, 1) * _OUTLIER_FACTOR
    if numbers.high >= limit:
        oddity = f"{numbers.high:,}, far above its other values"
        yield out_of_range(oddity, f"below {limit:,}", lambda x: x >= limit, lambda x: x * 0 + usual, 1)
