"""Looks up addresses in a library's files, and remembers the answers for as long as those files stay the same."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from segvcatch.symbols import cache
from segvcatch.symbols.demangle import demangle, short_name
from segvcatch.symbols.dwarf import Call
from segvcatch.symbols.elf import Elf
from segvcatch.symbols.limits import DAMAGE, OutOfTime, check_time
from segvcatch.symbols.locate import Library
from segvcatch.symbols.symtab import Symbol, find_symbols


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
        self._changed = False

    def save(self) -> None:
        # What a damaged file gives is not kept, so that every report says that it is damaged.
        if self._changed and self._library.files and not self._library.damage:
            cache.save_record(self._key, self._record)

    def names(self, addresses: list[int]) -> dict[int, Name]:
        known = self._record.setdefault("names", {})
        if missing := sorted(address for address in addresses if hex(address) not in known):
            self._changed = True
            known.update(dict.fromkeys(map(hex, missing)))
            known.update((hex(address), self._name(symbol)) for address, symbol in self._symbols(missing))
        return {address: Name(*found) for address in addresses if (found := known[hex(address)])}

    def _symbols(self, addresses: list[int]) -> Iterator[tuple[int, Symbol]]:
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
        function, *rivals = (demangle(name, self._library.module.filename) for name in (symbol.name, *symbol.rivals))
        doubt = None
        if others := rivals and set(map(short_name, rivals)) - {short_name(function)}:
            more = f" and {len(others) - 1} more" if len(others) > 1 else ""
            doubt = f"the same code also serves as {min(others)}{more}"
        return Name(function, symbol.name, symbol.start, doubt)

    def calls(self, addresses: list[int], deadline: float | None) -> dict[int, list[Call]]:
        """The calls at each address, innermost first. If time runs out, it is the last addresses that go without."""
        known = self._record.setdefault("calls", {})
        for elf in self._library.debug_files:
            if not (missing := [address for address in addresses if hex(address) not in known]):
                break
            try:
                check_time(deadline)
                self._changed = True
                known.update(self._read_calls(elf, missing, deadline))
                known.update((hex(address), []) for address in missing if hex(address) not in known)
            except OutOfTime:
                self.out_of_time = True
            except DAMAGE as error:
                self._library.note_damage(elf.path, error)
        return {address: [Call(*call) for call in calls] for address in addresses if (calls := known.get(hex(address)))}

    def _read_calls(self, elf: Elf, addresses: list[int], deadline: float | None) -> Iterator[tuple[str, list[Call]]]:
        from segvcatch.symbols.dwarf.calls import calls_at
        from segvcatch.symbols.dwarf.units import DebugInfo

        supplement, filename = self._library.supplement, self._library.module.filename
        is_first = elf is self._library.debug_files[0]  # the one whose supplement was looked for
        info = DebugInfo(elf, DebugInfo(supplement, None, deadline) if supplement and is_first else None, deadline)
        for address, calls in calls_at(info, addresses):
            yield (
                hex(address),
                [call._replace(function=call.function and demangle(call.function, filename)) for call in calls],
            )
