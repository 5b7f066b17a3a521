"""Calls the capture's library. csrc/outside/api.h describes these structures. It is only for a worker."""

from __future__ import annotations

import ctypes
import os
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_int64, c_size_t, c_uint64, c_void_p

from segvcatch import __version__, _arming, _settings
from segvcatch.format.errors import UserError

_PATH = os.path.join(os.path.dirname(os.path.dirname(__file__)), "libsegvcatch_outside.so")

Write = CFUNCTYPE(None, c_void_p, c_size_t)
Read = CFUNCTYPE(c_size_t, c_uint64, c_void_p, c_size_t)
FindFile = CFUNCTYPE(c_void_p, c_char_p)


class Request(Structure):
    _fields_ = (
        *(("libunwind", c_char_p), ("version", c_char_p), ("id", c_char_p)),
        *(("locals", c_int64), ("stack_bytes", c_int64), ("write", Write)),
    )


class Bytes(Structure):
    _fields_ = (("data", c_char_p), ("size", c_size_t))

    @classmethod
    def of(cls, data: bytes) -> Bytes:
        return cls(data, len(data))


class CoreThread(Structure):
    _fields_ = (("id", c_int64), ("thread_pointer", c_uint64), ("registers", Bytes))


class Core(Structure):
    _fields_ = (
        *(("read", Read), ("find_file", FindFile)),
        *((name, Bytes) for name in ("memory_map", "arguments", "environment", "signal")),
        ("threads", POINTER(CoreThread)),
        *((name, c_int64) for name in ("thread_count", "pid", "parent_pid", "uid", "flags", "time")),
        *(("page_size", c_uint64), ("signature_bits", c_uint64)),
    )


def require(task: str) -> None:
    """`task` starts the sentence, as in "reading a core"."""
    if not os.path.exists(_PATH):
        raise UserError(f"{task} needs segvcatch's extension, which is built only for CPython on Linux with glibc")


def capture_process(pid: int, watch_seconds: float) -> bytes:
    """The dump, or raise OSError."""
    pieces: list[bytes] = []
    request = _request(os.urandom(16).hex(), pieces)
    if error := ctypes.CDLL(_PATH).segvcatch_capture_process(
        ctypes.byref(request), pid, c_int64(int(watch_seconds * 1e6))
    ):
        raise OSError(error, os.strerror(error))
    return b"".join(pieces)


def capture_core(core: Core, dump_id: str) -> bytes:
    pieces: list[bytes] = []
    ctypes.PyDLL(_PATH).segvcatch_capture_core(ctypes.byref(_request(dump_id, pieces)), ctypes.byref(core))
    return b"".join(pieces)


def _request(dump_id: str, pieces: list[bytes]) -> Request:
    settings = _settings.from_environment()[0]
    return Request(
        os.fsencode("\n".join(_arming.libunwind_paths())),
        __version__.encode(),
        dump_id.encode(),
        _settings.LOCALS_MODES.index(settings.locals),
        settings.stack_bytes,
        Write(lambda address, size: pieces.append(ctypes.string_at(address, size))),
    )
