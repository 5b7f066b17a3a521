"""Builds dumps of crashes that never happened, for tests of the code that reads dumps.

    crash = dump(native("at::sum", TORCH), python("step", "/srv/job/model.py", 41), address=0, access="read")

Frames are given innermost first. `dump` lists the modules of its frames by itself.
"""

import copy
import json
import uuid
import zlib
from pathlib import Path

from segvcatch.format import model
from segvcatch.format.codec import encode

PID = 4121
TIME = "2026-03-01T06:12:00.000000Z"
PREFIX = "/srv/venv"
SITE = f"{PREFIX}/lib/python3.11/site-packages"
STDLIB = "/usr/lib/python3.11"
STACK_START, STACK_END = 0x7FFD00000000, 0x7FFD00800000
MODULE_BYTES = 1 << 24
_MODULES = {}


def package(name, version="1.0", kind="wheel", **fields):
    return model.Package(name, version, kind, **fields)


def module(path, package=None, **fields):
    """A library at `path`. Its address and build id follow from the path, so they are the same in every run."""
    checksum = zlib.crc32(path.encode(errors="surrogateescape"))
    base = fields.pop("base_addr", 0x700000000000 + checksum % 0xE0000 * MODULE_BYTES)
    defaults = {"end_addr": base + MODULE_BYTES, "load_bias": base, "code_id": f"{checksum:08x}" * 5}
    return model.Module(base, filename=path.rpartition("/")[2], path=path, package=package, **defaults | fields)


LIBC = module("/usr/lib/x86_64-linux-gnu/libc.so.6", package("libc6", "2.36-9", "deb"))
LOADER = module("/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2", package("libc6", "2.36-9", "deb"))
LIBPYTHON = module("/usr/lib/libpython3.11.so.1.0", package("python", "3.11.7", "python"))
TORCH = module(f"{SITE}/torch/lib/libtorch_cpu.so", package("torch", "2.13.0"))
NUMPY = module(f"{SITE}/numpy/_core/_multiarray_umath.cpython-311-x86_64-linux-gnu.so", package("numpy", "2.4.6"))


def native(function, module=TORCH, at=None, **fields):
    """A native frame, `at` bytes into `module`. With no module, `at` is the address itself."""
    at = 0x1000 + zlib.crc32(ascii(function).encode()) % 0xF00000 if at is None else at
    if module is None:
        return model.Frame(**{"function": function, "offset": at, "trust": "cfi", **fields})
    _MODULES[module.base_addr, module.filename] = module
    place = {"offset": module.base_addr + at, "module": module.filename, "module_offset": at}
    return model.Frame(**{"function": function, "trust": "cfi", **place, **fields})


def python(function, file="/srv/job/train.py", line=1, **fields):
    return model.Frame("python", function, file, line, **fields)


def thread(*frames, thread_id=PID, name="MainThread", **fields):
    frames = copy.deepcopy(list(frames))
    first = next((frame for frame in frames if frame.is_native), None)
    if first and first.trust == "cfi":
        first.trust = "context"
    return model.Thread(thread_id, name, frames=frames, **{"unwound": True, **fields})


def mapping(start, size, permissions="rw-p", path=None, **fields):
    return model.Mapping(start, start + size, permissions, path=path, **fields)


def dump(*frames, type="SIGSEGV / SEGV_MAPERR", address=0, access="read", others=(), modules=(), crash=None, **fields):
    """A dump whose crashing thread has `frames`.

    `others` are more threads, `modules` more modules, `crash` more fields of crash_info and `fields` those of the dump.
    """
    pid = fields.setdefault("pid", PID)
    threads = [thread(*frames, thread_id=pid, stack_start=STACK_START, stack_end=STACK_END), *others]
    block = (crash or {}).get("block") or model.Block()
    stacks = filter(None, [*threads, block.allocated, block.freed])
    keys = dict.fromkeys((f.offset - f.module_offset, f.module) for t in stacks for f in t.frames if f.module)
    listed = {known.base_addr: known for known in [*(_MODULES[key] for key in keys), *modules]}
    defaults = {
        "id": uuid.uuid4().hex,
        "time": TIME,
        "system_info": model.SystemInfo("Linux", "6.8.0", "amd64", hostname="node-17", libc="2.36", page_size=4096),
        "python": model.PythonInfo("3.11.7", f"{PREFIX}/bin/python", PREFIX, "/usr", state="running"),
        "process": model.Process(1, 1000, ["python", "train.py"], "/srv/job"),
    }
    return model.Dump(
        crash_info=model.CrashInfo(type, address, pid, access=access, **crash or {}),
        threads=threads,
        modules=copy.deepcopy(list(listed.values())),
        **defaults | fields,
    )


def null_read(**fields):
    """The commonest crash: torch reads a null pointer, called from the user's script."""
    return dump(
        native("at::native::vectorized_inner_sum(char**, long const*)"),
        native("torch::autograd::THPVariable_sum(_object*, _object*, _object*)"),
        native("_PyEval_EvalFrameDefault", LIBPYTHON),
        python("step", "/srv/job/model.py", 41, source_line="return weight.sum()"),
        python("<module>", "/srv/job/train.py", 88, source_line="loss = step(batch)"),
        native("Py_RunMain", LIBPYTHON),
        native("__libc_start_main", LIBC),
        **fields,
    )


BLOCK = 0x7E0000001000


def hunted(error, *frames, allocated=(), freed=None, freed_on=PID, size=64, offset=None, block=None, **fields):
    """A crash that `segvcatch hunt` raised. `block` holds more fields of the block."""
    if offset is None and error != "double-free":
        offset = 0 if error == "use-after-free" else size
    found_at = "free" if error in ("damage", "double-free") else "access"
    known = {"function": "malloc", "found_at": found_at, "allocated": model.BlockStack(PID, [*allocated])}
    known["freed"] = freed and model.BlockStack(freed_on, [*freed])
    crash = {"block": copy.deepcopy(model.Block(BLOCK, size, error=error, offset=offset, **known | (block or {})))}
    if found_at == "access":
        return dump(*frames, address=BLOCK + offset, crash=crash, hunt=model.Hunt(900), **fields)
    crash["sender"] = model.Sender(PID)
    aborting = [native("raise", LIBC), native("abort", LIBC), native("free", module("/opt/libsegvcatch_hunt.so"))]
    signal = {"type": "SIGABRT / SI_TKILL", "address": None, "access": None}
    return dump(*aborting, *frames, crash=crash, hunt=model.Hunt(900), **signal | fields)


def save(dump, folder, name=None):
    """Write `dump` into `folder`, and return its path."""
    path = Path(folder, name or f"{dump.id}.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(encode(dump)))
    return path
