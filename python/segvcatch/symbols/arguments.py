"""Gives the innermost native frames of the event's thread their arguments. Only SEGVCATCH_LOCALS=values leads here."""

from __future__ import annotations

from contextlib import ExitStack, closing
from functools import partial
from itertools import takewhile

from segvcatch.format.model import Dump, Frame, Inline, Local, Module, SoftError, Thread
from segvcatch.privacy import secret_names
from segvcatch.privacy.labels import is_secret_name
from segvcatch.symbols.dwarf import constants as dw
from segvcatch.symbols.dwarf.activations import Activation, SavedFrame, find_activation
from segvcatch.symbols.dwarf.entries import Entry
from segvcatch.symbols.dwarf.parameters import parameters_of
from segvcatch.symbols.dwarf.type_names import type_name
from segvcatch.symbols.dwarf.units import DebugInfo
from segvcatch.symbols.dwarf.values import value_text
from segvcatch.symbols.locate import Finder, Library
from segvcatch.symbols.lookup import Lookup, debug_info
from segvcatch.symbols.options import Options
from segvcatch.symbols.read_errors import DAMAGE, OutOfTime, Unknown, check_time
from segvcatch.symbols.saved_memory import SCRUBBED, SavedMemory
from segvcatch.symbols.unwind.architectures import ARCHITECTURES

STAGE = "arguments"

_MAX_FRAMES = 32  # the capture gives registers to fewer, but a stranger's dump may have any number
_MAX_NAME_CHARACTERS = 200
# The floating-point argument registers, by their DWARF numbers.
_FLOAT_REGISTERS = {"amd64": {17 + n: f"xmm{n}lo" for n in range(8)}, "arm64": {64 + n: f"d{n}" for n in range(8)}}


def add_arguments(dump: Dump, options: Options) -> None:
    """Run it after `symbolize`. Values that the dump has already stay: they were masked with the job's own secrets."""
    thread = dump.event_thread
    is_withheld = "memory" in dump.withheld or "local_values" in dump.withheld
    if not thread or is_withheld or dump.system_info.cpu_arch not in _FLOAT_REGISTERS:
        return
    # `symbolize` has put what the servers have into the cache, and has warned of what failed.
    finder = Finder(options._replace(debuginfod=(), warn=None))
    with closing(finder.places), ExitStack() as open_files:
        reader = _Reader(dump, thread, finder, open_files)
        for index, frame in enumerate(reader.frames):
            try:
                reader.fill(index)
            except OutOfTime:
                message = "time ran out before all native arguments were read; `segvcatch symbolize` reads the rest"
                dump.soft_errors.append(SoftError(STAGE, message))
                return
            except DAMAGE:
                error = SoftError(STAGE, f"some arguments in {frame.module} are missing: debug information is damaged")
                dump.soft_errors += [] if error in dump.soft_errors else [error]


class _Reader:
    def __init__(self, dump: Dump, thread: Thread, finder: Finder, open_files: ExitStack) -> None:
        self._dump, self._finder, self._open_files = dump, finder, open_files
        self._native = [frame for frame in thread.frames if frame.is_native]
        self.frames = list(takewhile(lambda frame: frame.registers and not frame.is_guess, self._native[:_MAX_FRAMES]))
        self._memory = SavedMemory(dump, thread, lambda module: self._library(module).binary)
        self._libraries: dict[int, Library] = {}
        self._infos: dict[int, list[DebugInfo]] = {}
        self._activations: dict[int, Activation | None] = {}

    def fill(self, index: int) -> None:
        calls: list[Frame | Inline] = [*self.frames[index].inlines, self.frames[index]]
        activation = self._activation(index)
        if not activation or len(activation.calls) != len(calls):
            return
        for call, entry in zip(calls, activation.calls):
            found = [local for each in parameters_of(entry) if (local := self._argument(each, activation))]
            if not call.locals:
                call.locals = found
            elif [local.name for local in call.locals] == [local.name for local in found]:
                call.locals = [new if old.value is None and new.value else old for old, new in zip(call.locals, found)]

    def _argument(self, parameter: Entry, activation: Activation) -> Local | None:
        if not (name := parameter.name):
            return None
        typed = parameter.holder_of(dw.AT_type)
        local = Local(name[:_MAX_NAME_CHARACTERS], type_name(typed), argument=True)
        try:
            local.value = value_text(typed, partial(activation.read, parameter), self._memory)
        except Unknown:
            return local
        if name != secret_names.SAMPLE_CONTEXT_KEY and is_secret_name(name):
            local.value = secret_names.MASK
        return local

    def _activation(self, index: int) -> Activation | None:
        if index not in self._activations:
            self._activations[index] = None
            frame = self.frames[index] if index < len(self.frames) else Frame()
            module = self._dump.module_at(frame.instruction)
            # Where it is in doubt which function this is, so is what its parameters are.
            if module and not frame.name_doubt and module.file_change != "overwritten":
                saved = self._saved_frame(index, module)
                found = (find_activation(info, saved) for info in self._debug_infos(module))
                self._activations[index] = next(filter(None, found), None)
        return self._activations[index]

    def _saved_frame(self, index: int, module: Module) -> SavedFrame:
        frame, cpu = self.frames[index], self._dump.system_info.cpu_arch or ""
        architecture = ARCHITECTURES[cpu]
        names = dict(enumerate(architecture.registers)) | _FLOAT_REGISTERS[cpu]
        preserved = set(architecture.callee_saved) - {architecture.return_address}
        # A snapshot's first frame is in a call too: the one that saved its registers.
        was_interrupted = index == 0 and self._dump.is_crash
        values = {name: value for name, value in frame.registers.items() if was_interrupted or name in preserved}
        values |= {} if frame.stack_pointer is None else {architecture.sp: frame.stack_pointer}
        scrubbed = int.from_bytes(SCRUBBED, "little")
        caller = self._native[index + 1] if index + 1 < len(self._native) else Frame()
        has_caller = caller.trust == "cfi"
        return SavedFrame(
            instruction=(frame.instruction or 0) - module.load_bias,
            load_bias=module.load_bias,
            registers={
                number: values[name] for number, name in names.items() if values.get(name, scrubbed) != scrubbed
            },
            callee_saved={number for number, name in names.items() if name in preserved},
            stack_pointer=architecture.registers.index(architecture.sp),
            cfa=caller.stack_pointer if has_caller else None,
            read=self._memory.read,
            symbol_at=partial(self._symbol_at, module),
            caller=lambda: self._activation(index + 1) if has_caller else None,
        )

    def _symbol_at(self, module: Module, address: int) -> str | None:
        name = Lookup(self._library(module)).names([address]).get(address)
        return name.symbol if name and name.start == address else None

    def _debug_infos(self, module: Module) -> list[DebugInfo]:
        if id(module) not in self._infos:
            library, deadline = self._library(module), self._finder.options.deadline
            self._infos[id(module)] = [debug_info(library, elf, deadline) for elf in library.debug_files]
        return self._infos[id(module)]

    def _library(self, module: Module) -> Library:
        if id(module) not in self._libraries:
            check_time(self._finder.options.deadline)
            self._libraries[id(module)] = self._open_files.enter_context(closing(self._finder.find(module)))
        return self._libraries[id(module)]
