"""The recorder treats what it receives as bad input."""

import array
import contextlib
import ctypes
import json
import os
import socket
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from segvcatch.format.protocol import address
from support.crashing import run, segvcatch
from support.waiting import wait_until
from support.watching import wait_for_recorders

JOB = "import sys, segvcatch; sys.stdin.read(); raise ValueError('the real failure')"
IDENTITY = {"format_version": 1, "pid": 7, "job": {}, "process": {"ancestors": [{"pid": 1}]}, "watch": {}}
NAME = "20260301T061200-node-17-4121-9f3a5c21.json"
REAL_PACKETS = [
    *("identity 0 0 0", "identity 5 1 0", "status 9000 1000 busy -", "state 9000 1000 idle read", "news 0 0 serving -"),
    *(
        "exiting 1 0 0 busy -",
        "memory",
        "settings",
        "end 9 exit 1 0",
        "end 9 signal 15 1 0",
        "end 9 exec",
        "end 9 left",
        "goes-on",
    ),
    *(f"dump {kind} {NAME} {'a' * 32} 15 1 0" for kind in ("hang", "exception", "terminated", "snapshot")),
    *(f"crash 11 {'b' * 32}", "report plain 1 2", "ended 1", "sensor other", "supervisor -"),
]
ODD_WORDS = st.sampled_from(["", "-1", "nan", "9" * 40, "1" * 15, "../../x.json", "\xb2", "\x1b[2J"])
FIELDS = st.sampled_from(
    ["pid", "process", "ancestors", "job", "watch", "threads", "frames", "event", "memory", "time"]
)
VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner, max_size=3),
    max_leaves=6,
)
BODIES = st.binary(max_size=20) | st.dictionaries(FIELDS, VALUES).map(
    lambda more: json.dumps({**IDENTITY, **more}).encode()
)


@st.composite
def packets(draw):
    words = draw(st.sampled_from(REAL_PACKETS)).split(" ")
    if draw(st.integers(0, 3)) == 0:
        index = draw(st.integers(0, len(words) - 1))
        words[index : index + draw(st.integers(1, 9))] = [draw(ODD_WORDS)]
    return " ".join(words).encode() + b"\n" + draw(BODIES), draw(st.lists(st.none() | BODIES, max_size=3))


def send(connection, data, contents):
    """None stands for a pipe that nobody writes to."""
    files = []
    for content in contents:
        if content is None:
            files += os.pipe()
        else:
            files.append(memory_file := ctypes.CDLL(None).memfd_create(b"bad", 0))
            os.write(memory_file, content)
    with contextlib.suppress(OSError):
        connection.sendmsg([data], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", files))] if files else [])
    for descriptor in files:
        os.close(descriptor)


@contextlib.contextmanager
def running_job(folder):
    """Yields the address of its recorder. The job then fails, which must still be recorded."""
    name = f"own-{os.urandom(4).hex()}"
    env = {**os.environ, "SEGVCATCH_DIR": str(folder), "SEGVCATCH_WATCH": "1", "SEGVCATCH_RUN": name}
    with subprocess.Popen([sys.executable, "-c", JOB], env=env, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        try:
            wait_until(lambda: list(folder.glob("*.journal")), "the journal")
            yield address(name, os.fsencode(folder))
        finally:
            log = job.communicate()[1].decode()
    wait_for_recorders(folder)
    assert "segvcatch:" not in log
    assert len(list(folder.glob("*.journal"))) == 1  # so the recorder did not die
    triage = segvcatch("triage", "--all", folder)
    assert ("the real failure" in triage.stdout, "Traceback" in triage.stderr) == (True, False)
    assert triage.returncode == ("cannot be read" in triage.stdout.partition("\n")[0])


def test_nothing_that_arrives_ends_the_recorder_or_gets_out_of_the_folder(tmp_path):
    with running_job(tmp_path / "a" / "dumps") as place:

        @settings(max_examples=150, suppress_health_check=list(HealthCheck))
        @given(st.lists(packets(), max_size=8), st.sampled_from([b"sensor", b"sensor", b"visitor", b"hello"]))
        def talk(conversation, greeting):
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
                connection.connect(place)
                send(connection, b"%s %s\n" % (greeting, os.urandom(8).hex().encode()), [])
                send(connection, b"identity 0 0 0\n" + json.dumps(IDENTITY).encode(), [])
                for packet in conversation:
                    send(connection, *packet)

        talk()
    assert {path.parent.name for path in tmp_path.rglob("*") if path.is_file()} <= {"dumps", ".segvcatch"}


needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
AS_STRANGER = "import os, socket, sys; os.setuid(65534); own = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)\n"


@needs_root
def test_another_user_is_not_served(tmp_path):
    with running_job(tmp_path) as place:
        source = f"own.connect({place!r}); own.send(b'sensor stranger\\n'); print(own.recv(100))"
        assert run([sys.executable, "-c", AS_STRANGER + source]).stdout == "b''\n"


@needs_root
def test_another_user_who_has_taken_the_address_gets_nothing(watch, tmp_path):
    place = address("own-taken", os.fsencode(tmp_path / "dumps"))
    source = (
        f"own.bind({place!r}); own.listen(); print(flush=True); print(own.accept()[0].recv(100), flush=True); input()"
    )
    command = [sys.executable, "-c", AS_STRANGER + source]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as stranger:
        stranger.stdout.readline()
        result = watch("recorded(); 1 / 0", env={"SEGVCATCH_RUN": "own-taken", "SEGVCATCH_DIR": tmp_path / "dumps"})
        assert (stranger.stdout.readline(), result.raw["event"]["kind"]) == (b"b''\n", "exception")
