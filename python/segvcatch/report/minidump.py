"""Writes a dump as a binary minidump, in the dialect of Breakpad's Linux client, which lldb and rust-minidump read."""

from __future__ import annotations

import struct
from collections.abc import Mapping

from segvcatch.format.errors import UserError
from segvcatch.format.model import Dump, Memory, Module, Thread
from segvcatch.format.times import seconds

_THREADS, _MODULES, _MEMORY, _EXCEPTION, _SYSTEM, _MISC, _THREAD_NAMES = 3, 4, 5, 6, 7, 15, 24
_LINUX_STATUS, _LINUX_MAPS = 0x47670004, 0x47670009
_PROCESSORS = {"amd64": 9, "arm64": 0x8003}
_SIGNALS = {"SIGILL": 4, "SIGTRAP": 5, "SIGABRT": 6, "SIGBUS": 7, "SIGFPE": 8, "SIGSEGV": 11, "SIGSYS": 31}
_DUMP_REQUESTED = 0xFFFFFFFF  # in place of a signal
_LINUX = 0x8201
_VERSION = 0xA793
_HEADER_BYTES = 32
_WORD = 0xFFFFFFFF
_AMD64_ORDER = ("rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", *(f"r{n}" for n in range(8, 16)), "rip")
_ARM64_ORDER = (*(f"x{n}" for n in range(29)), "fp", "lr", "sp", "pc")


class _File:
    """A minidump is made of pieces that point to one another by their offsets."""

    def __init__(self) -> None:
        self.data = bytearray(_HEADER_BYTES)

    def add(self, piece: bytes) -> bytes:
        """Append `piece`, and return its location: its size and offset."""
        self.data += bytes(-len(self.data) % 8)
        location = struct.pack("<II", len(piece), len(self.data))
        self.data += piece
        return location

    def add_text(self, text: str) -> bytes:
        """Append a string, and return its offset."""
        encoded = text.encode("utf-16-le", "replace")
        return self.add(struct.pack("<I", len(encoded)) + encoded + b"\0\0")[4:]

    def add_memory(self, memory: Memory) -> bytes:
        return struct.pack("<Q", memory.address) + self.add(memory.data)


def minidump(dump: Dump) -> bytes:
    """Threads with their registers and saved stacks, modules, the signal and the system. It has no Python frames."""
    architecture = dump.system_info.cpu_arch or ""
    if architecture not in _PROCESSORS:
        raise UserError(f"a minidump needs the architecture amd64 or arm64, and this dump has {architecture or 'none'}")
    threads = [thread for thread in dump.threads if _registers(thread)]
    subject = dump.event_thread
    if not dump.is_crash and not (subject and _registers(subject)):
        subject = next(iter(threads), None)  # nothing faulted, so a debugger may as well start at another thread
    if not subject or not _registers(subject):
        which = "the crashing thread" if dump.is_crash else "a thread"
        raise UserError(f"a minidump needs the registers of {which}, and this dump lacks them")
    file = _File()
    make_context = _amd64_context if architecture == "amd64" else _arm64_context
    contexts = {id(thread): file.add(make_context(_registers(thread))) for thread in threads}
    stacks = {id(thread): file.add_memory(thread.stack_memory or Memory()) for thread in threads}
    memory = [stacks[id(thread)] for thread in threads if thread.stack_memory]
    if dump.crash_info.code:
        memory.append(file.add_memory(dump.crash_info.code))
    streams = {
        _THREADS: _counted(
            [struct.pack("<I20x", t.thread_id & _WORD) + stacks[id(t)] + contexts[id(t)] for t in threads]
        ),
        _MODULES: _counted([_module(module, file) for module in _program_first(dump)]),
        _MEMORY: _counted(memory),
        _EXCEPTION: _exception(dump, subject) + contexts[id(subject)],
        _SYSTEM: _system(dump, file),
        _MISC: struct.pack("<III12x", 24, 1, dump.pid & _WORD),  # its size, and a flag that says that it has the pid
        _THREAD_NAMES: _counted(
            [struct.pack("<I", t.thread_id & _WORD) + file.add_text(t.thread_name or "") + bytes(4) for t in threads]
        ),
        _LINUX_STATUS: b"Pid:\t%d\n" % dump.pid,
        _LINUX_MAPS: _maps(dump),
    }
    entries = [struct.pack("<I", kind) + file.add(stream) for kind, stream in streams.items() if stream]
    directory = file.add(b"".join(entries))[4:]
    time = int(seconds(dump.time) or 0) & _WORD
    header = struct.pack("<4sII4sIIQ", b"MDMP", _VERSION, len(entries), directory, 0, time, 0)
    return header + file.data[_HEADER_BYTES:]


def _counted(items: list[bytes]) -> bytes:
    return struct.pack("<I", len(items)) + b"".join(items)


def _registers(thread: Thread) -> Mapping[str, int]:
    return next((frame.registers for frame in thread.frames if frame.is_native), {})


def _amd64_context(registers: Mapping[str, int]) -> bytes:
    has_control_and_integers = 0x100003
    flags = struct.pack("<48xI16xI48x", has_control_and_integers, registers.get("eflags", 0) & _WORD)
    return (flags + struct.pack("<17Q", *(registers.get(name, 0) for name in _AMD64_ORDER))).ljust(1232, b"\0")


def _arm64_context(registers: Mapping[str, int]) -> bytes:
    has_integers = 0x80000002
    values = [registers.get(name, 0) for name in _ARM64_ORDER]
    return struct.pack("<34QI", has_integers, *values, registers.get("cpsr", 0) & _WORD).ljust(796, b"\0")


def _program_first(dump: Dump) -> list[Module]:
    """Readers take the first module for the program."""
    return sorted(dump.modules, key=lambda module: (module.load_order is None, module.load_order or 0))


def _module(module: Module, file: _File) -> bytes:
    try:
        identity = file.add(b"LEpB" + bytes.fromhex(module.code_id)) if module.code_id else bytes(8)
    except ValueError:
        identity = bytes(8)
    size = max(0, min(module.end_addr - module.base_addr, _WORD))
    return struct.pack("<QI8x4s52x8s24x", module.base_addr, size, file.add_text(module.path), identity)


def _exception(dump: Dump, thread: Thread) -> bytes:
    crash = dump.crash_info
    number = (crash.signal_number or _SIGNALS.get(crash.signal, 0)) if dump.is_crash else _DUMP_REQUESTED
    code = crash.signal_code or 0
    return struct.pack("<I4xII8xQ128x", thread.thread_id & _WORD, number & _WORD, code & _WORD, crash.address or 0)


def _system(dump: Dump, file: _File) -> bytes:
    system = dump.system_info
    processors = max(0, min(system.cpu_count or 1, 255))
    release = file.add_text(f"Linux {system.os_ver or ''}".strip())
    return struct.pack("<H4xB13xI4s28x", _PROCESSORS[system.cpu_arch or ""], processors, _LINUX, release)


def _maps(dump: Dump) -> bytes:
    """As /proc/PID/maps has them. From these a debugger knows which addresses are code."""
    lines = []
    for mapping in dump.memory_map:
        module = dump.module_at(mapping.start)
        path = (mapping.path or (module.path if module else "")).replace("\n", "\\012")
        permissions = "".join(mapping.permissions.split())
        lines.append(f"{mapping.start:x}-{mapping.end:x} {permissions} {mapping.offset:08x} 00:00 0 {path}\n")
    return "".join(lines).encode(errors="replace")
