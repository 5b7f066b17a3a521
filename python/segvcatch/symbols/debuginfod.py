"""Fetches debug files and libraries by build id from debuginfod servers, within the limits of elfutils' own client."""

from __future__ import annotations

import math
import os
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

from segvcatch.net import background, client
from segvcatch.net.urls import basic_authorization, split_login
from segvcatch.store.writing import remove_file
from segvcatch.symbols import cache
from segvcatch.symbols.elf import Elf
from segvcatch.symbols.files import status_of
from segvcatch.symbols.options import Options
from segvcatch.symbols.read_errors import DAMAGE

T = TypeVar("T")

# A server is dropped when it sends less than PROGRESS_BYTES in this time. It may have to unpack a large package first.
DEFAULT_TIMEOUT_SECONDS = 90
PROGRESS_BYTES = 100_000
MISS_SECONDS = 600  # how long a server's "not found" is believed
_NO_LIMIT_SECONDS = 86400 * 365  # a socket's time-out must be finite


def _limit(name: str, default: float) -> float:
    """One of the variables that elfutils' client reads. Zero or less is no limit."""
    try:
        value = float(os.environ.get(name, ""))
    except ValueError:
        return default
    return value if value > 0 else math.inf


class _FileRejected(Exception):
    """A server did not give a usable file, but may still have others."""


class _Transfer:
    """Counts one download's bytes, and holds it to DEBUGINFOD_TIMEOUT and DEBUGINFOD_MAXTIME."""

    def __init__(self) -> None:
        self.timeout = min(_limit("DEBUGINFOD_TIMEOUT", DEFAULT_TIMEOUT_SECONDS), _NO_LIMIT_SECONDS)
        self.received = self._received_at_progress = 0
        self._progress_time = time.monotonic()
        self._end = self._progress_time + _limit("DEBUGINFOD_MAXTIME", math.inf)

    def wait_for(self, call: Callable[[], T]) -> T:
        deadline = min(self._progress_time + self.timeout, self._end)
        try:
            return background.call_within(deadline - time.monotonic(), call)
        except TimeoutError:
            if deadline == self._end and self.received:
                raise _FileRejected("it takes longer than DEBUGINFOD_MAXTIME allows") from None
            variable = "DEBUGINFOD_MAXTIME" if deadline == self._end else "DEBUGINFOD_TIMEOUT"
            raise TimeoutError(f"it is slower than {variable} allows") from None

    def count(self, chunk: bytes) -> None:
        self.received += len(chunk)
        if self.received - self._received_at_progress >= PROGRESS_BYTES:
            self._progress_time, self._received_at_progress = time.monotonic(), self.received


class Servers:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._urls = list(dict.fromkeys(url.rstrip("/") for url in options.debuginfod))
        self._max_bytes = int(min(_limit("DEBUGINFOD_MAXSIZE", math.inf), options.cache_bytes))

    def fetch(self, build_id: str, kind: str, label: str) -> Elf | None:
        """Download the "debuginfo" or the "executable" of `build_id`, from the first server that has it."""
        for url in list(self._urls):
            miss = f"{build_id}.{kind}.{zlib.crc32(ascii(url).encode()):08x}.miss"
            if (status := status_of(cache.file_path(miss))) and 0 <= time.time() - status.st_mtime < MISS_SECONDS:
                continue
            try:
                if elf := self._download(url, build_id, kind, label):
                    return elf
                cache.keep_file(miss, [b"not found\n"], self._options.cache_bytes).close()
            except (cache.TooLarge, _FileRejected) as error:
                self._warn(url, f"its file for {label} is not used: {error}")
            except _ErrorStatus as error:
                self._warn(url, f"it answered {error} for {label}")
            except (OSError, ValueError) as error:
                self._urls.remove(url)
                self._warn(url, f"{error}; going on without it")
        return None

    def _download(self, server: str, build_id: str, kind: str, label: str) -> Elf | None:
        transfer, name = _Transfer(), f"{build_id}.{kind}"
        opener = _open_file if server.startswith("file:") else partial(_open_http, timeout=transfer.timeout)
        if not (opened := transfer.wait_for(partial(opener, f"{server}/buildid/{build_id}/{kind}"))):
            return None
        file = cache.keep_file(name, self._within_limits(*opened, transfer, label), self._options.cache_bytes)
        try:
            if (elf := Elf(file, cache.file_path(name))).build_id == build_id:
                return elf
        except DAMAGE:
            pass
        file.close()
        remove_file(cache.file_path(name))
        raise _FileRejected("it does not have the build id that was asked for")

    def _within_limits(
        self, chunks: Iterator[bytes], total: int | None, transfer: _Transfer, label: str
    ) -> Iterator[bytes]:
        while max(transfer.received, total or 0) <= self._max_bytes:
            if self._options.progress:
                self._options.progress(transfer.received, total, f"Fetching symbols for {label}")
            if not (chunk := transfer.wait_for(lambda: next(chunks, b""))):
                if transfer.received < (total or 0):  # urllib3 checks this only from version 2
                    raise ConnectionError("the connection was cut")
                return
            transfer.count(chunk)
            yield chunk
        raise cache.TooLarge(f"it is larger than the limit of {self._max_bytes:,} bytes")

    def _warn(self, url: str, problem: str) -> None:
        if self._options.warn:
            self._options.warn(f"debuginfod server {split_login(url)[0]}: {problem}")


class _ErrorStatus(Exception):
    """A server answered with an HTTP status that is neither a success nor "not found"."""


def _open_http(url: str, timeout: float) -> tuple[Iterator[bytes], int | None] | None:
    """The file's chunks and its size if that is known, or None if the server does not have it."""
    address, login = split_login(url)
    response = client.get(address, basic_authorization(login), timeout)
    if 200 <= response.status < 300:
        length = response.headers.get("Content-Length", "")
        return client.read_body(response, PROGRESS_BYTES), int(length) if length.isdecimal() else None
    response.close()
    if response.status != 404:
        raise _ErrorStatus(response.status)
    return None


def _open_file(url: str) -> tuple[Iterator[bytes], int | None] | None:
    """The same for a file:// server, which is a folder."""
    path = url2pathname(urlsplit(url).path)

    def chunks() -> Iterator[bytes]:
        with open(path, "rb") as file:
            yield from iter(partial(file.read, PROGRESS_BYTES), b"")

    try:
        return chunks(), os.path.getsize(path)
    except FileNotFoundError:
        return None
