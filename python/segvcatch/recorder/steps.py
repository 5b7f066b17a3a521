"""How fast a process steps, by the counter in its states."""

from __future__ import annotations

import collections

_KEPT_STATES = 120  # ten minutes of them
_RECENT_SECONDS, _FEWEST_STEPS = 30, 20  # the rate is of the last so many, whichever reach further back


class StepHistory:
    def __init__(self) -> None:
        self._seen: collections.deque[tuple[float, int]] = collections.deque(maxlen=_KEPT_STATES)

    def note(self, time: float, step: int | None) -> None:
        if step is not None:
            self._seen.append((time, step))

    def seconds_per_step(self) -> float | None:
        """None if no step was seen to pass. A counter that starts again, as with each epoch, leaves a gap."""
        seconds, steps, seen = 0.0, 0, list(self._seen)[::-1]
        for (time, step), (earlier_time, earlier_step) in zip(seen, seen[1:]):
            if seconds >= _RECENT_SECONDS and steps >= _FEWEST_STEPS:
                break
            if step >= earlier_step and time > earlier_time:
                seconds, steps = seconds + time - earlier_time, steps + step - earlier_step
        return seconds / steps if steps else None
