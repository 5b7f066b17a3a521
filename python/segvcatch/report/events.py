"""Words for the events other than a crash: what happened, where the process stood, and for how long."""

from __future__ import annotations

from segvcatch.diagnosis.stall.stall_wording import label, node_state, sentence, thread_state
from segvcatch.format.model import Dump, PythonException, Sender
from segvcatch.format.times import seconds as time_of
from segvcatch.phrases import clip, count
from segvcatch.stack.exceptions import exception_line, failing_chain, fatal_chain, uncaught_chain
from segvcatch.stack.places import main_thread, place
from segvcatch.stack.signals import ending_signal
from segvcatch.stack.stalls import cpu_share, duration, has_moved, stall_seconds
from segvcatch.stack.wait_chains import follow_waits
from segvcatch.stack.waits import is_joining_at_exit

_TITLES = {"terminated": "Signal", "hang": "Hang", "snapshot": "Snapshot", "exited": "Exit"}
_TITLES |= {"killed": "Last state", "running": "Latest state"}


def title(dump: Dump) -> str:
    """Such as "Uncaught ValueError" or "Hang of 5 min"."""
    kind = dump.event.kind
    if kind == "exception":
        return f"Uncaught {next((clip(one.type, 80) for one in uncaught_chain(dump)), 'exception')}"
    if kind == "hang" and (seconds := stall_seconds(dump)):
        return f"{'Stall' if dump.event.resumed else 'Hang'} of {duration(seconds)}"
    if kind == "exited" and dump.event.status is not None:
        return f"Exit with status {dump.event.status}"
    return clip(ending_signal(dump), 20) or _TITLES.get(kind) or f'Event "{clip(kind, 60)}"'


def is_own_snapshot(dump: Dump) -> bool:
    """Whether the program called `segvcatch.snapshot()`, so that the event's thread is the one that did."""
    thread = dump.event_thread
    by_sensor = dump.event.request or dump.capture.source or (dump.watch and thread and thread.stopped_by != "itself")
    return dump.event.kind == "snapshot" and not by_sensor


def is_earlier_state(dump: Dump) -> bool:
    """Whether its stacks were sampled some time before the event."""
    event = dump.event
    return event.kind in ("killed", "running") or (event.kind == "exited" and not event.exit_call)


def outcome(dump: Dump) -> str:
    """The sentence that comes before a finding's, where the finding would not say what became of the process."""
    event = dump.event
    if event.kind == "terminated":
        handled = ", and the program's own handler was to run next" if event.has_handler else ""
        return f"{clip(ending_signal(dump), 20)} was sent{_by(dump, event.sender)}{handled}."
    if event.kind == "exited":
        return _exit(dump)
    if event.kind == "running":
        return "The process is still running."
    if event.kind == "killed" and event.end_time:
        return "The process was killed by SIGKILL."
    return "The process was killed, or lost with its host or container." if event.kind == "killed" else ""


def _exit(dump: Dump) -> str:
    event, thread = dump.event, dump.event_thread
    if event.status is None:
        return "The process became another program, or was no longer watched."
    where = place(thread.frames) if thread and event.exit_call else ""
    call = f", by {clip(event.exit_call, 40)} {where}".rstrip() if event.exit_call else ""
    message = clip(" ".join((event.exit_message or "").split()), 200).rstrip(".")
    return f"The process exited with status {event.status}{call}{message and ': '}{message}."


def description(dump: Dump) -> str:
    """What there is to say of the event without a finding."""
    kind, seconds = dump.event.kind, stall_seconds(dump)
    if chain := uncaught_chain(dump):
        has_cause = chain[-1].relation in ("cause", "context")
        return _raised(chain[0]) + (f" It followed {_raised(chain[-1])}" if has_cause else "")
    if kind == "exception":
        return "An exception was not caught, and the dump does not hold it."
    if kind not in _TITLES:
        return f'This release of segvcatch does not know the event "{clip(kind, 60)}"; a later one may.'
    if kind == "exited":
        return " ".join([outcome(dump), *(f"It was handling {_raised(one)}" for one in fatal_chain(dump)[:1])])
    main = main_thread(dump)
    where = thread_state(dump, main) if main else "the dump does not hold the main thread"
    if seconds and (stuck := follow_waits([dump]).last_watched):
        where = node_state(stuck)
    if dump.event.resumed:
        text = f"Progress came back after more than {duration(seconds or 0)}. In the dump from then, {where}."
    elif seconds:
        text = f"No progress for {duration(seconds)}{' when it was last seen' * (kind == 'killed')}: {where}."
    elif dump.process.is_stopped:
        text = f"It is stopped, by a signal such as Ctrl-Z's or by a debugger: {where}."
    elif has_moved(dump):
        text = f"It is working: it made progress while it was looked at, and {where}."
    elif dump.capture.source == "process" and dump.watch and dump.watch.idle:
        text = f"It is idle, and waits for work: {where}."
    elif kind == "killed":
        text = f"In its last state{_state_age(dump)}, {where}."
    else:
        text = f"Nothing crashed: this is a snapshot, in which {where}." if kind == "snapshot" else sentence(where)
    handling = [f"It is handling {_raised(one)}" for one in failing_chain(dump)[:1]]
    return " ".join(filter(None, [outcome(dump), text, *handling, held_up_exit(dump)]))


def held_up_exit(dump: Dump) -> str:
    """Of a stall that began when the script was over. Empty for any other."""
    main = main_thread(dump) if stall_seconds(dump) and not dump.event.resumed else None
    edges = follow_waits([dump]).edges if main and is_joining_at_exit(main) else []
    if not edges or edges[0].relation != "exit":
        return ""
    waits = f"Python waits at its exit for {label(edges[0].target)}, which is no daemon."
    error = next((one for one in dump.event.exceptions if one.relation == "uncaught"), None)
    return f"The script has ended with {_raised(error)} {waits}" if error else f"The script has ended, and {waits}"


def _raised(exception: PythonException) -> str:
    where = place(exception.frames)
    return f"{exception_line(exception).removesuffix('.')}{where and f', raised {where}'}."


def _by(dump: Dump, sender: Sender | None) -> str:
    if sender is None:
        return ""
    if not sender.pid:
        return " from outside this container"
    if sender.pid == dump.pid:
        return " by the process itself"
    about = ", ".join(filter(None, [sender.name, "the parent" if sender.pid == dump.process.parent_pid else None]))
    return f" by pid {sender.pid}" + (f" ({about})" if about else "")


def _state_age(dump: Dump) -> str:
    if dump.event.kind == "killed" and (end := time_of(dump.event.end_time)) and (seen := time_of(dump.time)):
        return f", from {duration(max(end - seen, 0))} earlier"
    period = dump.watch.record_ms if dump.watch else 0
    return f", from up to {duration(period / 1000)} earlier" if period else ""


def details(dump: Dump) -> list[tuple[str, str]]:
    """Labelled facts about the event's timing."""
    facts = []
    if is_earlier_state(dump):
        facts.append(("State", f"the stacks, context and memory are those of its last state{_state_age(dump)}"))
    # A crash, an exception or an exit is sudden, and its progress matters only after a stall.
    is_sudden = dump.event.kind in ("crash", "exception", "exited")
    if (progress := dump.progress) and (not is_sudden or stall_seconds(dump)):
        sign = "call of set_context, context or breadcrumb" if progress.by == "calls" else "change of its Python frames"
        sign = "sign of progress" if dump.watch else sign
        parts = [f"{duration(progress.stalled_ms / 1000)} since the last {sign}"]
        if dump.capture.source and not has_moved(dump):
            parts = [f"none in the {duration(progress.stalled_ms / 1000)} that it was looked at"]
        if (share := cpu_share(dump)) is not None and progress.stalled_ms >= 1000:
            parts[0] += f", at {share:.0%} of a core"
        if progress.step_ms is not None and progress.by == "calls":
            usual = f"{progress.step_ms} ms" if progress.step_ms < 1000 else duration(progress.step_ms / 1000)
            parts.append(f"{count(progress.steps, 'step')} before, usually {usual} apart")
        facts.append(("Progress", "; ".join(parts)))
    return facts
