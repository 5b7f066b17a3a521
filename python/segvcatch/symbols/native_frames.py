"""Gives one module's frames their names, lines and inlined calls."""

from __future__ import annotations

from segvcatch.format.model import Address, Frame, Inline, Package
from segvcatch.symbols import advice
from segvcatch.symbols.dwarf import Call
from segvcatch.symbols.locate import Library
from segvcatch.symbols.lookup import Lookup
from segvcatch.symbols.native_source import Quotable, quote_native
from segvcatch.symbols.search import Places

OVERWRITTEN = "the library was overwritten while it was loaded, so this may be the new file's name"


class ModuleFrames:
    """Where the files here give nothing, what an earlier run found stays: it may have had better ones."""

    def __init__(self, library: Library, frames: list[Frame]) -> None:
        self.library = library
        self._lookup = Lookup(library)
        self._frames: dict[int, list[Frame]] = {}
        for frame in frames:
            self._frames.setdefault((frame.instruction or 0) - library.module.load_bias, []).append(frame)
        self._addresses = [address for address in self._frames if address >= 0]
        self._quotes: list[tuple[Quotable, Call]] = []

    def add_names(self, deadline: float | None) -> None:
        for address, name in self._lookup.names(self._addresses, deadline).items():
            for frame in self._frames[address]:
                frame.function, frame.name_doubt = name.function, name.doubt
                frame.function_offset = Address((frame.offset or 0) - self.library.module.load_bias - name.start)
                if not frame.symbol_source:
                    frame.symbol = name.symbol if name.symbol != name.function else None

    def add_lines(self, deadline: float | None) -> None:
        for address, (*inlined, outermost) in self._lookup.calls(self._addresses, deadline).items():
            for frame in self._frames[address]:
                # The symbol table's name wins: it is the one that covers the parts of a split function.
                frame.function = frame.function or outermost.function
                places = [(call.file, call.line) for call in (*inlined, outermost)]
                if places != [*((call.file, call.line) for call in frame.inlines), (frame.file, frame.line)]:
                    frame.file, frame.line, frame.source_line = outermost.file, outermost.line, None
                    frame.inlines = [Inline(None, call.file, call.line) for call in inlined]
                for inline, call in zip(frame.inlines, inlined):
                    inline.function = call.function or inline.function
                self._quotes += [*zip(frame.inlines, inlined), (frame, outermost)]

    def finish(self, installer: Package | None, *sources: Places) -> None:
        """Quote the source, and say what is missing."""
        library, module = self.library, self.library.module
        frames = [frame for frames in self._frames.values() for frame in frames]
        if self._quotes:
            quote_native(self._quotes, min(elf.status.st_mtime for elf in library.files), *sources)
        if module.file_change == "overwritten":
            for frame in frames:
                frame.name_doubt = OVERWRITTEN if frame.function else None
        if library.member and not module.package:
            from segvcatch.symbols.packages.wheel import owner_of_member

            module.package = owner_of_member(library.member)
        # A program's entry point comes from the C library, so it has no lines even in a program that was built with -g.
        has_lines = bool(self._quotes or (library.debug_files and all(frame.function == "_start" for frame in frames)))
        level = advice.level_of(library, any(frame.function for frame in frames), has_lines)
        before = advice.LEVELS.index(module.symbols) if module.symbols in advice.LEVELS else 0
        if not before or (library.files and advice.LEVELS.index(level) >= before) or module.symbols == "none":
            module.symbols = level
            module.symbols_advice = advice.advise(library, level, installer or module.package, self._lookup.out_of_time)
