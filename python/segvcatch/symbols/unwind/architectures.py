"""The registers of each architecture, as a dump names them."""

from __future__ import annotations

import os
import sys
from typing import NamedTuple


class Unavailable(Exception):
    """Why this machine cannot unwind a dump."""


class Architecture(NamedTuple):
    machine: str  # as `uname -m` and libunwind's symbols spell it
    registers: tuple[str, ...]  # in the order of libunwind's numbers
    pc: str
    sp: str
    return_address: str  # where a step leaves the caller's PC
    callee_saved: tuple[str, ...]
    signal_return: bytes  # the code to which a signal's handler returns
    signs_pointers: bool  # a return address may carry a signature in its high bits


ARCHITECTURES = {
    "amd64": Architecture(
        machine="x86_64",
        registers=("rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", *(f"r{n}" for n in range(8, 16)), "rip"),
        pc="rip",
        sp="rsp",
        return_address="rip",
        callee_saved=("rbx", "rbp", "r12", "r13", "r14", "r15"),
        signal_return=bytes.fromhex("48c7c00f000000 0f05"),
        signs_pointers=False,
    ),
    "arm64": Architecture(
        machine="aarch64",
        registers=(*(f"x{n}" for n in range(29)), "fp", "lr", "sp", "pc"),
        pc="pc",
        sp="sp",
        return_address="lr",
        callee_saved=(*(f"x{n}" for n in range(19, 29)), "fp", "lr"),
        signal_return=bytes.fromhex("681180d2 010000d4"),
        signs_pointers=True,
    ),
}


def native_architecture(cpu_arch: str | None) -> Architecture:
    """A dump's architecture, if it is the one that the package's libunwind was built for. Else raise Unavailable."""
    architecture = ARCHITECTURES.get(cpu_arch or "")
    if sys.platform != "linux" or not architecture or architecture.machine != os.uname().machine:
        raise Unavailable(f"that takes Linux on the dump's own architecture ({cpu_arch})")
    return architecture
