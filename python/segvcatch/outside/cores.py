"""Makes a dump of a core file."""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import resource
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

from segvcatch.format.digests import digest
from segvcatch.format.errors import ContentError
from segvcatch.outside import library
from segvcatch.outside.core_file import AT_PAGESZ, AT_RANDOM, CoreFile, ReadAt
from segvcatch.outside.core_memory import CoreMemory
from segvcatch.outside.workers import WorkerFailed, run_in_workers
from segvcatch.phrases import listing
from segvcatch.symbols.files import status_of
from segvcatch.symbols.locate import Finder
from segvcatch.symbols.options import Options

_PROCESSOR_SECONDS = 120  # for the capture, which gives itself half of that


def dump_of_core(options: Options, head: bytes, rest: BinaryIO, name: str) -> bytes:
    """The core is `head` and then `rest`, plain or compressed. Raises DumpError."""
    library.require(f"{name}: reading a core file")
    (result,) = run_in_workers([partial(_read, head, rest, options)], meanwhile=_import_what_follows)
    if isinstance(result, WorkerFailed):
        raise ContentError(f"{name}: {result}")
    return result


def _import_what_follows() -> None:
    """That takes as long as the capture."""
    for name in ("pipeline", "symbols.stages", "symbols.dwarf.units", "diagnosis.fault.decoding"):
        importlib.import_module(f"segvcatch.{name}")


def _read(head: bytes, rest: BinaryIO, options: Options) -> bytes:
    descriptor = _regular_descriptor(rest)
    core = CoreFile(_reader(head, rest, descriptor))
    is_cut_off = core.is_cut_off  # this unpacks all of it
    _set_limits()
    written = _time_of(descriptor)
    memory = CoreMemory(core, Finder(options), written)
    document = json.loads(_capture(core, memory, written))
    if host := _attribute(descriptor, "hostname"):
        document["system_info"]["hostname"] = host
    _add_unchanged_files(document, written)
    gaps = _gaps(document, core, memory.missing, is_cut_off)
    document["soft_errors"][:0] = [{"stage": "core", "message": gap} for gap in gaps]
    return json.dumps(document).encode()


def _regular_descriptor(stream: BinaryIO) -> int | None:
    with suppress(OSError, AttributeError):
        if stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
            return stream.fileno()
    return None


def _reader(head: bytes, rest: BinaryIO, descriptor: int | None) -> ReadAt:
    if descriptor is not None and os.pread(descriptor, 4, 0) == b"\x7fELF":
        end = os.fstat(descriptor).st_size
        return lambda offset, size: os.pread(descriptor, min(size, end - offset), offset) if 0 <= offset < end else b""
    from segvcatch.outside.streamed_file import StreamedFile
    from segvcatch.store.unpacking import unpacked_chunks

    return StreamedFile(unpacked_chunks(head, rest)).read_at


def _set_limits() -> None:
    """Each library that is read stays open."""
    for kind, wanted in (
        (resource.RLIMIT_NOFILE, 1 << 16),
        (resource.RLIMIT_CPU, int(time.process_time()) + _PROCESSOR_SECONDS),
    ):
        hard = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (wanted if hard == resource.RLIM_INFINITY else min(wanted, hard), hard))


def _attribute(descriptor: int | None, name: str) -> str:
    """What systemd-coredump has noted."""
    with suppress(OSError):
        return "" if descriptor is None else os.fsdecode(os.getxattr(descriptor, f"user.coredump.{name}"))
    return ""


def _time_of(descriptor: int | None) -> float:
    return time.time() if descriptor is None else os.fstat(descriptor).st_mtime


def _capture(core: CoreFile, memory: CoreMemory, written: float) -> bytes:
    paths: list[ctypes.Array[ctypes.c_char]] = []
    errors: list[Exception] = []

    def read(address: int, buffer: int, size: int) -> int:
        try:
            data = memory.read(address, size)
        except Exception as error:  # it cannot pass through the library
            errors.append(error)
            return 0
        ctypes.memmove(buffer, data, len(data))
        return len(data)

    def find_file(path: bytes) -> int | None:
        paths.append(ctypes.create_string_buffer(os.fsencode(memory.path_of(path) or "")))
        return ctypes.addressof(paths[-1])

    threads = [library.CoreThread(one.id, one.thread_pointer, library.Bytes.of(one.registers)) for one in core.threads]
    described = library.Core(
        library.Read(read),
        library.FindFile(find_file),
        *map(library.Bytes.of, [memory.memory_map(), *core.command(), core.threads[0].signal]),
        (library.CoreThread * len(threads))(*threads),
        *(len(threads), core.pid, core.parent_pid, core.uid, core.flags, int(written * 1e6)),
        *(core.auxv.get(AT_PAGESZ, 4096), core.signature_bits),
    )
    data = library.capture_core(described, _id_of(core))
    if errors:
        raise errors[0]
    return data


def _id_of(core: CoreFile) -> str:
    """The same for each copy of the core."""
    marks = [core.pid, core.auxv.get(AT_RANDOM), core.whole_size, *(thread.registers for thread in core.threads)]
    return digest(marks)


def _add_unchanged_files(document: dict[str, Any], written: float) -> None:
    """What a crash notes of files, for those that nothing has touched since."""

    def unchanged(path: str) -> os.stat_result | None:
        status = status_of(path)
        return status if status and status.st_ctime <= written else None

    file = document["crash_info"].get("file")
    if file and not file.get("deleted"):
        with suppress(OSError, ValueError):
            if stat.S_ISREG((status := os.stat(file["path"])).st_mode) and status.st_ctime <= written:
                file["size"] = status.st_size
    deleted = {mapping["start"] for mapping in document.get("memory_map", ()) if mapping.get("deleted")}
    for module in document.get("modules", ()):
        if module.get("base_addr") in deleted and not module["path"].startswith("/memfd:"):
            module["file_change"] = "replaced" if unchanged(module["path"]) else "deleted"


def _gaps(document: dict[str, Any], core: CoreFile, missing: list[str], is_cut_off: bool) -> Iterable[str]:
    if is_cut_off:
        yield (
            f"the core lacks the end of its {core.whole_size:,} bytes, where the stacks and libraries mostly lie; "
            "`ulimit -c`, `ulimit -f`, a full disk or a copy has cut it off"
        )
    if not core.files:
        yield "the core does not list its mapped files, so no library is known"
    on_stacks = {frame.get("module") for thread in document.get("threads", ()) for frame in thread.get("frames", ())}
    names = (os.path.basename(path) for path in missing)
    if needed := [name for name in names if name in on_stacks or name.startswith(("python", "libpython", "libc.so"))]:
        yield (
            f"frames may be missing, since this machine lacks the very build of {listing(needed)}; "
            "name the job's environment or image with --search, or a server with --debuginfod"
        )
