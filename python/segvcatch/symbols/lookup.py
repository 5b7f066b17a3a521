"""Looks up addresses in a library's files, and remembers the answers for as long as those files stay the same."""

from __future__ import annotations

from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from segvcatch.symbols import cache
from segvcatch.symbols.demangle import demangle, short_name, tidy
from segvcatch.symbols.dwarf import Call
from segvcatch.symbols.elf import Elf
from segvcatch.symbols.locate import Library
from segvcatch.symbols.read_errors import DAMAGE, OutOfTime, check_time

if TYPE_CHECKING:
    from segvcatch.symbols.dwarf.units import DebugInfo
    from segvcatch.symbols.symtab import Symbol


def debug_info(library: Library, elf: Elf, deadline: float | None) -> DebugInfo:
    """The DWARF of one of a library's debug files."""
    from segvcatch.symbols.dwarf.units import DebugInfo

    # A supplement is looked for only for the first.
    supplement = library.supplement if elf is library.debug_files[0] else None
    return DebugInfo(elf, DebugInfo(supplement, None, deadline) if supplement else None, deadline)


def _missing(addresses: list[int], known: Container[str]) -> list[int]:
    return [address for address in addresses if hex(address) not in known]


class Name(NamedTuple):
    function: str
    symbol: str
    start: int
    doubt: str | None


class Lookup:
    """Addresses are those of the ELF file: a process's, less the load bias."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self.out_of_time = False
        files = filter(None, [*library.files, library.supplement])
        versions = [(elf.path, elf.size, elf.status.st_mtime_ns, elf.status.st_ctime_ns) for elf in files]
        self._key = repr((library.module.code_id, library.module.content_id, versions))
        self._record = cache.load_record(self._key) if library.files else {}

    @contextmanager
    def _updating_cache(self, deadline: float | None) -> Iterator[None]:
        """Takes in what other processes have found meanwhile, and afterwards keeps what was added."""
        if not self._library.files:
            yield
            return
        with cache.updating(self._key, deadline) as saved:
            for part, found in saved.items():
                self._record.setdefault(part, {}).update(found)
            yield
            # What a damaged file gives is not kept, so that every report says that it is damaged.
            if not self._library.damage and any(found != saved.get(part, {}) for part, found in self._record.items()):
                cache.save_record(self._key, self._record)

    def names(self, addresses: list[int], deadline: float | None = None) -> dict[int, Name]:
        """The deadline only limits the wait for another process: names are looked up however late it is."""
        known = self._record.setdefault("names", {})
        if _missing(addresses, known):
            with self._updating_cache(deadline):
                missing = sorted(_missing(addresses, known))
                known.update(dict.fromkeys(map(hex, missing)))
                known.update((hex(address), self._name(symbol)) for address, symbol in self._symbols(missing))
        return {address: Name(*found) for address in addresses if (found := known[hex(address)])}

    def _symbols(self, addresses: list[int]) -> Iterator[tuple[int, Symbol]]:
        from segvcatch.symbols.symtab import find_symbols

        for section in (".symtab", ".gnu_debugdata", ".dynsym"):
            for elf in self._library.with_section(section):
                if not addresses:
                    return
                try:
                    mini = elf.mini_debug_file() if section == ".gnu_debugdata" else None
                    found = find_symbols(mini or elf, ".symtab" if mini else section, addresses)
                except DAMAGE as error:
                    self._library.note_damage(elf.path, error)
                    continue
                yield from found.items()
                addresses = [address for address in addresses if address not in found]

    def _name(self, symbol: Symbol) -> Name:
        function, *aliases = (
            demangle(name, self._library.module.filename) for name in (symbol.name, *symbol.folded_with)
        )
        doubt = None
        if others := aliases and set(map(short_name, aliases)) - {short_name(function)}:
            more = f" and {len(others) - 1} more" if len(others) > 1 else ""
            doubt = f"the same code also serves as {tidy(min(others))}{more}"
        return Name(function, symbol.name, symbol.start, doubt)

    def calls(self, addresses: list[int], deadline: float | None) -> dict[int, list[Call]]:
        """The calls at each address, innermost first. If time runs out, the last addresses get none."""
        known = self._record.setdefault("calls", {})
        if self._library.debug_files and _missing(addresses, known):
            with self._updating_cache(deadline):
                self._add_calls(addresses, known, deadline)
        return {address: [Call(*call) for call in calls] for address in addresses if (calls := known.get(hex(address)))}

    def _add_calls(self, addresses: list[int], known: dict[str, list[Call]], deadline: float | None) -> None:
        for elf in self._library.debug_files:
            if not (missing := _missing(addresses, known)):
                break
            try:
                check_time(deadline)
                known.update(self._read_calls(elf, missing, deadline))
                known.update((hex(address), []) for address in _missing(missing, known))
            except OutOfTime:
                self.out_of_time = True
            except DAMAGE as error:
                self._library.note_damage(elf.path, error)

    def _read_calls(self, elf: Elf, addresses: list[int], deadline: float | None) -> Iterator[tuple[str, list[Call]]]:
        from segvcatch.symbols.dwarf.call_chains import calls_at

        filename = self._library.module.filename
        for address, calls in calls_at(debug_info(self._library, elf, deadline), addresses):
            yield (
                hex(address),
                [call._replace(function=call.function and demangle(call.function, filename)) for call in calls],
            )
