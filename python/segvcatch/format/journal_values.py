"""The values of a journal's entries that are not parts of a dump. The codec reads them as it does the model."""

from typing import Optional

from segvcatch.format.base import Record, record, sent
from segvcatch.format.journal import How
from segvcatch.format.model import MemorySample, Sender


@record
class End(Record):
    """How a process ended."""

    ALWAYS = ("time", "how")
    time: str = sent("")
    how: How = sent("left")
    status: Optional[int] = sent(None)
    thread_id: Optional[int] = sent(None)  # that exited, if it is not the main one
    signal: Optional[str] = sent(None)
    sender: Optional[Sender] = sent(None)
    oom_kill: Optional[bool] = sent(None)
    id: Optional[str] = sent(None)  # of a crash's dump


@record
class MemoryHistory(Record):
    """The samples of a process's memory, with their ages at `time`."""

    ALWAYS = ("time", "samples")
    time: str = sent("")
    samples: list[MemorySample] = sent(list)
