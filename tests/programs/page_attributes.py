"""Sets each attribute on a block of the given number of pages, frees it, and checks the block that comes after it.

It prints the changes that this system accepted.
"""

import ctypes
import mmap
import os
import re
import sys

PAGE = mmap.PAGESIZE
SIZE = int(sys.argv[1]) * PAGE
MBIND, GET_MEMPOLICY = {"x86_64": (237, 239), "aarch64": (235, 236)}[os.uname().machine]
MAP_FIXED, MPOL_BIND, MPOL_F_ADDR = 0x10, 2, 2
ADVICE = {"RANDOM": 1, "DONTFORK": 10, "MERGEABLE": 12, "HUGEPAGE": 14, "NOHUGEPAGE": 15, "DONTDUMP": 16}
ADVICE |= {"WIPEONFORK": 18, "GUARD_INSTALL": 102}
LIBC = ctypes.CDLL("libc.so.6")


def call(name, *arguments):
    function = getattr(LIBC, name)
    function.restype = ctypes.c_long if name in ("valloc", "mmap") else ctypes.c_int
    return function(*map(ctypes.c_long, arguments))


def attributes(block):
    """All that the kernel shows of the mapping of the block's last page."""
    address, policy = block + SIZE - PAGE, ctypes.c_int()
    call("syscall", GET_MEMPOLICY, ctypes.addressof(policy), 0, 0, address, MPOL_F_ADDR)
    pattern = r"(?ms)^(\w+)-(\w+) (\S+) \S+ \S+ (\d+).*?^(ProtectionKey.*?|)VmFlags:(.*?)$"
    with open("/proc/self/smaps") as smaps:
        for start, end, *others, flags in re.findall(pattern, smaps.read()):
            if int(start, 16) <= address < int(end, 16):
                return others, policy.value, set(flags.split()) - {"gu", "sd"}  # had a guard; soft-dirty
    return None


def successor_of(freed):
    """A large block's pages move to the next one, and a small block's address comes round again."""
    for _ in range(100_000):
        block = call("valloc", SIZE)
        if block == freed or SIZE > PAGE:
            return block
        call("free", block)
    raise AssertionError("the slot was never used again")


file, first_node, key = os.memfd_create("mapped"), ctypes.c_ulong(1), call("pkey_alloc", 0, 0)
os.ftruncate(file, SIZE)
changes = {
    **{name: lambda at, advice=advice: call("madvise", at, SIZE, advice) for name, advice in ADVICE.items()},
    "last page": lambda at: call("madvise", at + SIZE - PAGE, PAGE, ADVICE["DONTFORK"]),
    "mprotect": lambda at: call("mprotect", at, SIZE, mmap.PROT_READ),
    "mlock": lambda at: call("mlock", at, SIZE),
    "pkey": lambda at: key < 0 or call("pkey_mprotect", at, SIZE, mmap.PROT_READ | mmap.PROT_WRITE, key),
    "mbind": lambda at: call("syscall", MBIND, at, SIZE, MPOL_BIND, ctypes.addressof(first_node), 2, 0),
    "file": lambda at: call("mmap", at, SIZE, mmap.PROT_WRITE, mmap.MAP_SHARED | MAP_FIXED, file, 0) != at,
    "munmap": lambda at: call("munmap", at, SIZE),
}
plain = attributes(call("valloc", SIZE))
for name, change in changes.items():
    changed = call("valloc", SIZE)
    if not change(changed):
        print(name, flush=True)
    call("free", changed)
    successor = successor_of(changed)
    ctypes.memset(successor, 1, SIZE)
    assert attributes(successor) == plain, name
assert os.pread(file, SIZE, 0) == bytes(SIZE)
