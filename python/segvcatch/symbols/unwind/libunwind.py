"""Steps from a frame to its caller with libunwind's remote API, through cffi."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Callable, NamedTuple

from segvcatch.symbols.read_errors import DAMAGE
from segvcatch.symbols.unwind.architectures import Architecture, Unavailable
from segvcatch.symbols.unwind.opcode_filter import opcode_edits

Registers = dict[str, int]
Read = Callable[[int, int], bytes]  # up to a number of bytes at an address

MAX_READS = 50_000  # in one step; a table may hold an expression that loops for ever


class Table(NamedTuple):
    """A sorted index of unwind entries, as in `.eh_frame_hdr`: pairs of 32-bit offsets from `base`."""

    base: int
    entries_at: int
    length: int


class Step(NamedTuple):
    caller: Registers | None  # None at the thread's start


class _Attempt:
    """What the accessors read, and what they saw."""

    def __init__(self, registers: Registers, table: Table, read: Read) -> None:
        self.registers, self.table, self.read = registers, table, read
        self.found_entry = False
        self.fell_back = False  # libunwind could not follow the table, and went on with a guess of its own
        self.edits: dict[int, int] = {}  # the bytes that libunwind gets in place of those at these addresses
        self.reads = self.last_read = 0


class Libunwind:
    def __init__(self, architecture: Architecture, address_bits: int, folder: str) -> None:
        import cffi  # type: ignore[import-untyped]

        self.architecture = architecture
        self._address_mask = (1 << (address_bits if architecture.signs_pointers else 64)) - 1
        self._ffi = ffi = cffi.FFI()
        with open(os.path.join(folder, "libunwind_api.h"), encoding="utf-8") as header:
            ffi.cdef(header.read().replace("#pragma once", ""))
        names = ("create_addr_space", "init_remote", "step", "get_reg", "get_save_loc", "dwarf_search_unwind_table")
        prefix = f"_U{architecture.machine}_"
        ffi.cdef("".join(f"void {prefix}{name}(void);" for name in names))
        with open(os.path.join(folder, "load_order.txt"), encoding="utf-8") as order:
            paths = [os.path.join(folder, name) for name in order.read().split()]
        self._libraries = [ffi.dlopen(path, ffi.RTLD_LOCAL | ffi.RTLD_NOW) for path in paths]
        self._constants = self._libraries[-1]
        functions = [ffi.cast(f"unw_{name}_fn", getattr(self._libraries[-1], prefix + name)) for name in names]
        create, self._init, self._step, self._get_register, self._get_place, self._search = functions
        self._attempt = _Attempt({}, Table(0, 0, 0), lambda address, size: b"")
        self._cursor, self._word = ffi.new("unw_cursor_t *"), ffi.new("unw_word_t *")
        self._space = create(self._accessors(), 0)

    def _accessors(self) -> Any:
        accessors = self._ffi.new("unw_accessors_t *")
        failure = -self._constants.UNW_EINVAL
        functions: dict[str, Callable[..., int | None]] = {
            "find_proc_info": self._find_entry,
            "put_unwind_info": lambda *_: None,
            "get_dyn_info_list_addr": lambda *_: -self._constants.UNW_ENOINFO,
            "access_mem": lambda space, address, value, write, _: self._read_memory(address, value, write),
            "access_reg": lambda space, number, value, write, _: self._read_register(number, value, write),
            "access_fpreg": lambda *_: failure,
            "get_proc_name": lambda *_: failure,  # on aarch64, libunwind 1.8 calls it without a check for null
        }
        self._callbacks = []  # libunwind keeps pointers to them
        for name, function in functions.items():
            error = None if name == "put_unwind_info" else failure
            self._callbacks.append(self._ffi.callback(self._ffi.typeof(getattr(accessors, name)), function, error))
            setattr(accessors, name, self._callbacks[-1])
        return accessors

    def _find_entry(self, space: Any, pc: int, info: Any, need_unwind_info: int, argument: Any) -> int:
        table, index = self._attempt.table, self._ffi.new("unw_dyn_info_t *")
        index.start_ip, index.end_ip, index.format = pc, pc + 1, self._constants.UNW_INFO_FORMAT_REMOTE_TABLE
        index.segbase, index.table_data, index.table_len = table.base, table.entries_at, table.length
        result: int = self._search(space, pc, index, info, need_unwind_info, argument)
        self._attempt.found_entry = result == 0
        if result == 0 and need_unwind_info and (entry := info.unwind_info):
            self._filter_opcodes(entry.cie_instr_start, entry.cie_instr_end, entry.fde_encoding)
            self._filter_opcodes(entry.fde_instr_start, entry.fde_instr_end, entry.fde_encoding)
        return result

    def _filter_opcodes(self, start: int, end: int, pointer_encoding: int) -> None:
        with contextlib.suppress(*DAMAGE):  # libunwind meets the same damage, if it has to read that far
            instructions = self._attempt.read(start, min(max(end - start, 0), MAX_READS))
            for position, opcode in opcode_edits(instructions, pointer_encoding, self.architecture.signs_pointers):
                self._attempt.edits[start + position] = opcode

    def _read_memory(self, address: int, value: Any, write: int) -> int:
        attempt = self._attempt
        if address == attempt.registers[self.architecture.pc]:
            # Following a table takes no look at the code, which may be missing here. See csrc/unwind/tables.cpp.
            attempt.fell_back, value[0] = attempt.found_entry, 0
            return 0
        attempt.reads, attempt.last_read = attempt.reads + 1, address
        try:
            data = b"" if write or attempt.reads > MAX_READS else attempt.read(address, 8)
        except DAMAGE:
            data = b""
        value[0] = int.from_bytes([attempt.edits.get(at, byte) for at, byte in enumerate(data, address)], "little")
        return 0 if data else -int(self._constants.UNW_EINVAL)

    def _read_register(self, number: int, value: Any, write: int) -> int:
        names = self.architecture.registers
        if write or not 0 <= number < len(names) or names[number] not in self._attempt.registers:
            return -int(self._constants.UNW_EBADREG)
        value[0] = self._attempt.registers[names[number]]
        return 0

    def _register(self, name: str) -> int | None:
        failed = self._get_register(self._cursor, self.architecture.registers.index(name), self._word)
        return None if failed else int(self._word[0])

    def _return_address(self) -> tuple[int | None, int]:
        """That of the step just made, and where it was saved if it is zero. See csrc/unwind/tables.cpp."""
        architecture, attempt = self.architecture, self._attempt
        if (value := self._register(architecture.return_address)) or architecture.return_address == architecture.pc:
            return value, attempt.last_read
        place = self._ffi.new("unw_save_loc_t *")
        self._get_place(self._cursor, architecture.registers.index(architecture.return_address), place)
        if place.type == self._constants.UNW_SLT_MEMORY:
            return None if self._read_memory(place.u.addr, self._word, 0) else int(self._word[0]), place.u.addr
        if place.type == self._constants.UNW_SLT_REG:
            return None if self._read_register(place.u.regnum, self._word, 0) else int(self._word[0]), 0
        return None, 0

    def step(self, registers: Registers, instruction: int, table: Table, read: Read) -> Step | None:
        """The caller of the frame that runs `instruction`, or None if `table` does not lead to it."""
        architecture = self.architecture
        # Each step has a new cursor. libunwind takes a first frame's PC as it stands, hence the instruction.
        self._attempt = attempt = _Attempt({**registers, architecture.pc: instruction}, table, read)
        if self._init(self._cursor, self._space, self._ffi.NULL) < 0:
            return None
        result = self._step(self._cursor)
        (pc, saved_at), sp = self._return_address(), self._register(architecture.sp)
        if result < 0 or not attempt.found_entry or attempt.fell_back or sp is None:  # with no entry it guesses too
            return None
        if not pc:
            # A return address that the table calls undefined ends a thread. A zero read from the stack is damage.
            return None if result != 0 or registers[architecture.sp] <= saved_at < sp else Step(None)
        saved = {name: value for name in architecture.callee_saved if (value := self._register(name)) is not None}
        return Step({**saved, architecture.sp: sp, architecture.pc: pc & self._address_mask})


def load_libunwind(architecture: Architecture, address_bits: int) -> Libunwind:
    """The package's own copy of libunwind, for addresses of that many bits, or raise Unavailable."""
    import segvcatch

    folders = [os.path.join(path, "_libs") for path in segvcatch.__path__]
    if not (folder := next((each for each in folders if os.path.exists(f"{each}/load_order.txt")), None)):
        raise Unavailable("this installation of segvcatch was built without libunwind")
    try:
        return Libunwind(architecture, address_bits, folder)
    except (ImportError, OSError, AttributeError, MemoryError) as error:  # MemoryError: callbacks are forbidden here
        raise Unavailable(f"libunwind cannot be loaded through cffi: {error}") from None
