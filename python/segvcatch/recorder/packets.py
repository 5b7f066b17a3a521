"""Receives and sends the packets of one connection. Whatever arrives may be nonsense."""

from __future__ import annotations

import array
import contextlib
import os
import socket
import stat
import struct
from dataclasses import dataclass, field

from segvcatch.format import limits
from segvcatch.format.protocol import MAX_FILES, MAX_PACKET_BYTES

_CREDENTIALS = struct.Struct("iII")  # struct ucred
_CONTROL_BYTES = socket.CMSG_SPACE(_CREDENTIALS.size) + socket.CMSG_SPACE(MAX_FILES * array.array("i").itemsize)
_MAX_WORDS_BYTES = 512
_MAX_DIGITS = 16  # of a time in microseconds
_MAX_BODY_BYTES = 4 << 20  # a journal holds it, and the recorder too


class BadPacket(ValueError):
    """No sensor sends this."""


@dataclass
class Packet:
    words: list[str]
    body: bytes = b""
    files: list[int] = field(default_factory=list)
    is_trusted: bool = True  # its sender may do all that the recorder may, so its settings and paths can be used

    def number(self, index: int) -> int:
        word = self.word(index)
        if not (word.isdigit() and len(word) <= _MAX_DIGITS):
            raise BadPacket(f"word {index} is no number")
        return int(word)

    def word(self, index: int) -> str:
        if index >= len(self.words):
            raise BadPacket("a word is missing")
        return self.words[index]

    def content(self, index: int, limit: int = limits.MAX_BYTES) -> bytes:
        """Of a file that was passed. Only one in memory is read, since any other could block."""
        if index >= len(self.files) or not os.readlink(f"/proc/self/fd/{self.files[index]}").startswith("/memfd:"):
            raise BadPacket("a file is missing")
        status = os.fstat(self.files[index])
        if not stat.S_ISREG(status.st_mode) or status.st_size > limit:
            raise BadPacket("a file is too large")
        return os.pread(self.files[index], status.st_size, 0)

    def json_line(self) -> bytes:
        """The body, which a journal takes as it is. A reader passes over one that is not JSON after all."""
        body = self.content(0, _MAX_BODY_BYTES) if self.files else self.body
        if not (body.startswith(b"{") and body.endswith(b"}")) or b"\n" in body or b"\r" in body:
            raise BadPacket("the body is no object on one line")
        return body

    def environment(self, index: int) -> dict[bytes, bytes] | None:
        entries = (entry.partition(b"=") for entry in self.content(index, _MAX_BODY_BYTES).split(b"\0"))
        return {name: value for name, _, value in entries if name} if self.is_trusted else None

    def close(self) -> None:
        while self.files:
            os.close(self.files.pop())


class Connection:
    """Its listener has SO_PASSCRED, since a process can drop root while it is connected."""

    def __init__(self, accepted: socket.socket) -> None:
        accepted.setblocking(False)
        self.socket = accepted
        credentials = accepted.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        self.pid, self.uid, _ = _CREDENTIALS.unpack(credentials)  # the pid is 0 outside our namespace
        self.token = ""  # from its first packet
        self.is_open = True

    def receive(self) -> Packet | None:
        """None if there is none now. Raises EOFError after the last."""
        try:
            data, control, _, _ = self.socket.recvmsg(MAX_PACKET_BYTES + 1, _CONTROL_BYTES, socket.MSG_CMSG_CLOEXEC)
        except BlockingIOError:
            return None
        except ConnectionResetError:  # it closed with packets of ours unread. Its own still follow
            return self.receive()
        words, _, body = data.partition(b"\n")
        packet = Packet(words[:_MAX_WORDS_BYTES].decode("ascii", "replace").split(" "), body, is_trusted=False)
        for _, kind, value in control:
            if kind == socket.SCM_RIGHTS:
                packet.files += array.array("i", value)
            elif kind == socket.SCM_CREDENTIALS and len(value) == _CREDENTIALS.size:
                packet.is_trusted = _CREDENTIALS.unpack(value)[1] in (0, os.getuid())
        if not data:
            packet.close()
            raise EOFError
        return packet

    def send(self, words: str, body: str = "") -> bool:
        with contextlib.suppress(OSError):
            return bool(self.socket.send(f"{words}\n{body}".encode(errors="backslashreplace"), socket.MSG_NOSIGNAL))
        return False
