"""The part of a snapshot that says what a rank's main thread has done in the last minutes."""

from typing import Optional

from segvcatch.format.base import Record, record, sent


@record
class SampledLine(Record):
    """A line of Python that some samples are in."""

    ALWAYS = ("function", "file", "line")
    function: Optional[str] = sent(None)
    file: Optional[str] = sent(None)
    line: Optional[int] = sent(None)


@record
class Sample(Record):
    """One look, at a random moment."""

    ALWAYS = ("age_ms", "calls", "stack")
    age_ms: int = sent(0)
    calls: int = sent(0)  # how many collectives and transfers the flight recorder had counted
    waiting: bool = sent(False)  # the last of those had not finished, or the line was in a native `wait`
    queued_ms: int = sent(0)  # for how long, in all, the thread had been ready to run and had no processor
    stack: list[int] = sent(list)  # indexes of lines, innermost first: a few, and then only those of the job's own code


@record
class Samples(Record):
    """Only a rank of torch.distributed has these, in its answer to `segvcatch snapshot`."""

    lines: list[SampledLine] = sent(list)
    taken: list[Sample] = sent(list)  # oldest first
