"""The watched processes of this host and run: what each is, and which works for which."""

from __future__ import annotations

import itertools
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from segvcatch.format.job import identify
from segvcatch.format.model import Dump, Watch
from segvcatch.format.protocol import STATE_SECONDS
from segvcatch.recorder.packets import BadPacket, Connection, Packet
from segvcatch.recorder.steps import StepHistory
from segvcatch.store.reading import Document, from_document, parse_json

Key = tuple[object, int, object]  # the pid namespace, the pid and the start

_SILENT_SECONDS = 2 * STATE_SECONDS
_LONG_STALL_SECONDS = 5
_REMEMBERED = 1000
_FROM_PROC = {"process": {"start_ticks", "pid_namespace", "ancestors"}, "system_info": {"boot_id"}}


def parse_object(text: bytes) -> Document:
    document = parse_json(text.decode())
    if not isinstance(document, dict):
        raise BadPacket("it is no object")
    return document


@dataclass
class Status:
    """What a sensor last said of its progress."""

    stalled: float = 0  # in seconds, like the next
    limit: float = 0
    activity: str = "busy"  # or "idle", or "serving"
    call: str = "-"  # that a main thread which stands still is in, or "lock" or "listener": see the sensor
    heard_at: float = field(default_factory=time.monotonic)

    @classmethod
    def of(cls, packet: Packet, at: int) -> Status:
        return cls(packet.number(at) / 1000, packet.number(at + 1) / 1000, packet.word(at + 2), packet.word(at + 3))

    def stalled_for(self, now: float) -> float:
        """A sensor says at once when its stall passes the limit. One that has fallen silent is stopped."""
        silence = now - self.heard_at
        return self.stalled + (silence if silence > _SILENT_SECONDS else 0)

    def stalled_by(self, now: float) -> float:
        """The same, to the moment: from half the limit on, a sensor also says at once when its stall ends."""
        is_known = self.limit and self.stalled >= self.limit / 2
        return self.stalled + now - self.heard_at if is_known else self.stalled_for(now)

    @property
    def is_stuck(self) -> bool:
        return self.activity == "busy" and self.stalled >= min(_LONG_STALL_SECONDS, self.limit or _LONG_STALL_SECONDS)


@dataclass(eq=False)
class Process:
    number: int  # in the journal
    token: str
    local_pid: int  # in the recorder's namespace; 0 if it has none there
    connections: list[Connection] = field(default_factory=list)  # two, while its sensor changes threads
    identity: Dump | None = None
    document: Document = field(default_factory=dict)  # the identity, as it came
    rank_variables: int = 0  # equal in processes whose variables give them the same rank; 0 if they give none
    has_own_group: bool = False
    is_trusted: bool = False  # the paths in its identity can be used, as in a Packet
    role: str = ""
    status: Status = field(default_factory=Status)
    state: bytes = b""
    exit_state: tuple[int, bytes] | None = None  # the status that sys.exit was called with, and the state then
    end: dict[str, Any] | None = None  # the journal's entry
    was_signalled: bool = False
    steps: StepHistory = field(default_factory=StepHistory)  # of a leader
    is_passed_over: bool = False  # in its leader's hang, another child is likelier to be the one that is awaited

    @property
    def key(self) -> Key | None:
        dump = self.identity
        return (dump.process.pid_namespace, dump.pid, dump.process.start_ticks) if dump else None

    @property
    def ancestor_keys(self) -> list[Key]:
        if not (dump := self.identity):
            return []
        return [(dump.process.pid_namespace, one.pid, one.start_ticks) for one in dump.process.ancestors]

    @property
    def job_key(self) -> str | None:
        """The same on every host for ranks that depend on each other."""
        job = self.identity.job if self.identity and self.role == "rank" else None
        return f"{job.id}/{job.world_size}" if job and (job.world_size or 0) > 1 else None

    @property
    def is_crashing(self) -> bool:
        return bool(self.end and self.end["how"] == "crash")

    def send(self, words: str, body: str = "") -> bool:
        return bool(self.connections) and self.connections[-1].send(words, body)

    def as_dump(self) -> Dump:
        """Its last state."""
        state = parse_object(self.state) if self.state else {}
        dump = from_document({**state, **self.document}, "a sensor's state")
        dump.event.kind, dump.watch = "running", Watch(self.role, idle=self.status.activity != "busy")
        return dump


class Processes:
    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self.by_token: dict[str, Process] = {}  # those that are connected
        self._by_key: dict[Key, Process] = {}
        self._gone: dict[Key, int] = {}  # the rank variables of the latest, whose children may still turn up

    def __iter__(self) -> Iterator[Process]:
        """Those that still run."""
        return iter([one for one in self.by_token.values() if not one.end])

    def add(self, connection: Connection) -> Process:
        process = self.by_token.get(connection.token) or Process(next(self._numbers), connection.token, connection.pid)
        process.connections.append(connection)
        self.by_token[process.token] = process
        return process

    def remove(self, process: Process) -> None:
        del self.by_token[process.token]
        if process.key and self._by_key.get(process.key) is process:
            del self._by_key[process.key]
            self._gone[process.key] = process.rank_variables
            if len(self._gone) > _REMEMBERED:
                del self._gone[next(iter(self._gone))]

    def identify(self, process: Process, packet: Packet) -> list[Process]:
        """Take in an identity. Returns the processes whose place has changed."""
        document = parse_object(packet.json_line())
        dump = from_document(document, "a sensor's identity")
        if put_identity(document, process.document):
            dump = from_document(document, "a sensor's identity")
        identify(dump)
        process.rank_variables, process.has_own_group = packet.number(1), bool(packet.number(2))
        process.identity, process.document, process.is_trusted = dump, document, packet.is_trusted
        assert process.key
        self._by_key[process.key] = process
        below = [one for one in self if process.key in one.ancestor_keys and one is not process]
        self._place(process)
        return [process, *filter(self._place, below)]

    def _place(self, process: Process) -> bool:
        """A process is a rank if it has a group, or variables, that its nearest watched ancestor lacks."""
        assert process.identity
        before = process.role, self.watched_ancestors(process)
        inherited = None  # the variables of its nearest watched ancestor
        for ancestor, key in reversed(list(zip(process.identity.process.ancestors, process.ancestor_keys))):
            if key in self._by_key or key in self._gone:
                ancestor.watched = True
                inherited = self._by_key[key].rank_variables if key in self._by_key else self._gone[key]
        if process.has_own_group or process.rank_variables not in (0, inherited):
            process.role = "rank"
        else:
            process.role = "root" if inherited is None else "child"
        return before != (process.role, self.watched_ancestors(process))

    @staticmethod
    def watched_ancestors(process: Process) -> list[bool]:
        return [one.watched for one in process.identity.process.ancestors] if process.identity else []

    def placed_identity(self, process: Process) -> Document:
        document: Document = json.loads(json.dumps(process.document))
        put_place(document, process.role, self.watched_ancestors(process))
        return document

    def ancestors(self, process: Process) -> Iterator[Process]:
        """The watched ones that are still there, the nearest first."""
        return (self._by_key[key] for key in process.ancestor_keys if key in self._by_key)

    def leader_of(self, process: Process) -> Process:
        """The rank or root that it works for. If that is gone, the outermost process that is left."""
        leader = process
        for ancestor in self.ancestors(process):
            if leader.role != "child":
                break
            leader = ancestor
        return leader


def put_identity(document: Document, identity: Document) -> bool:
    """A process that has lost /proc, as by chroot, cannot tell who it is. Returns whether that had to be added."""
    own, earlier = (one.get("process") or {} for one in (document, identity))
    if own.get("start_ticks") or not earlier.get("start_ticks"):
        return False
    for section, names in _FROM_PROC.items():
        known = identity.get(section) or {}
        document[section] = {**(document.get(section) or {}), **{name: known[name] for name in names & set(known)}}
    return True


def put_place(document: Document, role: str, watched: list[bool]) -> None:
    """Add to a dump's JSON what only the recorder knows. It may not have told the sensor in time."""
    if role and isinstance(watch := document.get("watch"), dict):
        watch["role"] = role
    for ancestor, is_watched in zip((document.get("process") or {}).get("ancestors") or (), watched):
        if is_watched:
            ancestor["watched"] = True
