"""Fetches debug files and libraries by build id from debuginfod servers."""

from __future__ import annotations

import base64
import http.client
import os
import time
import urllib.error
import urllib.parse
import urllib.request
import zlib
from collections.abc import Iterator

from segvcatch import __version__
from segvcatch.symbols import cache
from segvcatch.symbols.elf import Elf
from segvcatch.symbols.files import status_of
from segvcatch.symbols.limits import DAMAGE
from segvcatch.symbols.options import Options

# A server is dropped when it is silent for this long, or sends less than PROGRESS_BYTES in this time.
DEFAULT_TIMEOUT_SECONDS = 15
PROGRESS_BYTES = 100_000
MISS_SECONDS = 600  # how long a server's "not found" is believed


def _from_environment(name: str, default: float) -> float:
    """One of the limits that elfutils' own client reads."""
    try:
        value = float(os.environ.get(name, ""))
    except ValueError:
        return default
    return value if 0 < value < 1e15 else default


def _split_login(url: str) -> tuple[str, str]:
    """A URL's "user:password", and the URL without it."""
    scheme, _, rest = url.partition("://")
    host, slash, path = rest.partition("/")
    login, _, host = host.rpartition("@")
    return login, f"{scheme}://{host}{slash}{path}"


class Servers:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._urls = list(dict.fromkeys(url.rstrip("/") for url in options.debuginfod))
        self._timeout = min(_from_environment("DEBUGINFOD_TIMEOUT", DEFAULT_TIMEOUT_SECONDS), 86400)
        self._max_seconds = _from_environment("DEBUGINFOD_MAXTIME", float("inf"))
        self._max_bytes = min(int(_from_environment("DEBUGINFOD_MAXSIZE", options.cache_bytes)), options.cache_bytes)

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
            except (cache.TooLarge, _WrongFile) as error:
                self._warn(url, f"its file for {label} is not used: {error}")
            except urllib.error.HTTPError as error:
                error.close()
                self._warn(url, f"it answered {error.code} for {label}")
            except (OSError, ValueError, http.client.HTTPException) as error:
                self._urls.remove(url)
                self._warn(url, f"{getattr(error, 'reason', None) or error}; going on without it")
        return None

    def _download(self, url: str, build_id: str, kind: str, label: str) -> Elf | None:
        login, url = _split_login(url)
        request = urllib.request.Request(f"{url}/buildid/{build_id}/{kind}")
        if login:
            secret = base64.b64encode(urllib.parse.unquote_to_bytes(login)).decode()
            request.add_unredirected_header("Authorization", f"Basic {secret}")
        request.add_header("User-Agent", f"segvcatch/{__version__}")
        name = f"{build_id}.{kind}"
        try:
            with urllib.request.urlopen(request, timeout=self._timeout) as response:
                file = cache.keep_file(name, self._chunks(response, label), self._options.cache_bytes)
        except urllib.error.URLError as error:
            if isinstance(error, urllib.error.HTTPError) and error.code == 404:
                error.close()
                return None
            if isinstance(error.reason, FileNotFoundError):  # a file:// server
                return None
            raise
        try:
            if (elf := Elf(file, cache.file_path(name))).build_id == build_id:
                return elf
        except DAMAGE:
            pass
        file.close()
        cache.forget_file(name)
        raise _WrongFile("it does not have the build id that was asked for")

    def _chunks(self, response: http.client.HTTPResponse, label: str) -> Iterator[bytes]:
        length = response.headers.get("Content-Length", "")
        total = int(length) if length.isdecimal() else None
        started = checked = time.monotonic()
        done = done_when_checked = 0
        while max(done, total or 0) <= self._max_bytes:
            if not (chunk := response.read1(1 << 20)):
                if done < (total or 0):
                    raise ConnectionError("a download was cut off")
                return
            yield chunk
            done += len(chunk)
            if self._options.progress:
                self._options.progress(done, total, f"Fetching symbols for {label}")
            now = time.monotonic()
            if done - done_when_checked >= PROGRESS_BYTES:
                checked, done_when_checked = now, done
            if now - checked > self._timeout or now - started > self._max_seconds:
                raise TimeoutError("it is too slow")
        raise cache.TooLarge(f"it is larger than the limit of {self._max_bytes:,} bytes")

    def _warn(self, url: str, problem: str) -> None:
        if self._options.warn:
            self._options.warn(f"debuginfod server {_split_login(url)[1]}: {problem}")


class _WrongFile(Exception):
    """A server sent something other than the file that was asked for."""
