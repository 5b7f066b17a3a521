"""The chain of calls at an address: the inlined ones, and the function that holds them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from segvcatch.symbols.dwarf import Call
from segvcatch.symbols.dwarf.lines import AT_STMT_LIST, LineTable
from segvcatch.symbols.dwarf.ranges import ranges_of, units_for, within
from segvcatch.symbols.dwarf.units import Attributes, DebugInfo, Unit

TAG_INLINED, TAG_SUBPROGRAM = 0x1D, 0x2E
TAG_NAMESPACE, TAG_MODULE = 0x39, 0x1E
TAG_TYPES = (0x02, 0x13, 0x17)  # class, structure, union
TAG_BLOCKS = (0x0B, 0x25, 0x32)  # lexical, catch, try
AT_NAME, AT_LANGUAGE, AT_ORIGIN, AT_DECL_FILE, AT_DECL_LINE, AT_SPECIFICATION = 0x03, 0x13, 0x31, 0x3A, 0x3B, 0x47
AT_CALL_FILE, AT_CALL_LINE, AT_LINKAGE_NAME, AT_MIPS_LINKAGE_NAME = 0x58, 0x59, 0x6E, 0x2007
_C_LANGUAGES = (0x01, 0x02, 0x0C, 0x1D, 0x2C)
_MAX_REFERENCES = 8  # from a concrete instance to its declaration takes three


class _Function(NamedTuple):
    name: str | None = None
    plain_name: str | None = None
    file: str | None = None
    line: int | None = None


def calls_at(info: DebugInfo, addresses: list[int]) -> Iterator[tuple[int, list[Call]]]:
    """Each address that the debug information covers, with its calls, innermost first.

    The units are read in the order of their first address in `addresses`, so put the most wanted first.
    """
    rank = {address: index for index, address in enumerate(addresses)}
    groups = units_for(info, sorted(addresses))
    reader = _Reader()
    for offset in sorted(groups, key=lambda offset: min(map(rank.__getitem__, groups[offset]))):
        yield from reader.calls_in(info.unit(offset), groups[offset])


class _Reader:
    def __init__(self) -> None:
        self._tables: dict[Unit, LineTable] = {}
        self._functions: dict[tuple[Unit, int], _Function] = {}

    def calls_in(self, unit: Unit, addresses: list[int]) -> Iterator[tuple[int, list[Call]]]:
        if not (table := self._table(unit)):
            return
        rows = table.rows_for(addresses)
        chains: dict[int, list[tuple[int, Attributes]]] = {}
        for thorough in (False, True):
            if missing := [address for address in addresses if address not in chains]:
                _find_functions(unit, unit.root, missing, chains, thorough)
        for address in addresses:
            file, line = rows.get(address, (-1, 0))
            calls = []
            for entry, attributes in reversed(chains.get(address, [(0, {})])):
                function, path = self._function(unit, entry) if entry else _Function(), table.path(file)
                first_line = function.line if function.file == path else None
                calls.append(Call(function.name, path, line or None, table.md5(file), function.plain_name, first_line))
                file, line = attributes.get(AT_CALL_FILE, (0, -1))[1], attributes.get(AT_CALL_LINE, (0, 0))[1]
            yield address, calls

    def _table(self, unit: Unit) -> LineTable | None:
        if unit not in self._tables and AT_STMT_LIST in unit.root_attributes:
            self._tables[unit] = LineTable(unit)
        return self._tables.get(unit)

    def _function(self, unit: Unit, entry: int) -> _Function:
        if (unit, entry) not in self._functions:
            self._functions[unit, entry] = self._describe(unit, entry)
        return self._functions[unit, entry]

    def _describe(self, unit: Unit, entry: int) -> _Function:
        """Gather what an instance, its abstract origin and its declaration each say of a function."""
        mangled = plain = qualified = file = line = None
        is_c = unit.root_number(AT_LANGUAGE) in _C_LANGUAGES
        for _ in range(_MAX_REFERENCES):
            attributes = unit.attributes(entry)
            mangled = mangled or unit.string(attributes.get(AT_LINKAGE_NAME) or attributes.get(AT_MIPS_LINKAGE_NAME))
            if not plain and (plain := unit.string(attributes.get(AT_NAME))):
                qualified = plain if mangled or is_c else "::".join([*_scopes(unit, entry), plain])
            if line is None and AT_DECL_LINE in attributes:
                line = attributes[AT_DECL_LINE][1]
            if file is None and AT_DECL_FILE in attributes and (table := self._table(unit)):
                file = table.path(attributes[AT_DECL_FILE][1])
            reference = attributes.get(AT_ORIGIN) or attributes.get(AT_SPECIFICATION)
            if not (target := reference and unit.follow(reference)):
                break
            unit, entry = target
        # In C a linkage name is an `asm` label, such as glibc's __GI_abort.
        return _Function(plain or mangled if is_c else mangled or qualified, plain, file, line)


def _scopes(unit: Unit, entry: int) -> Iterator[str]:
    """What stands before a function's name. GCC records no mangled name for one that is private to its file."""
    for ancestor, abbreviation in unit.ancestors(entry):
        if abbreviation.tag in (TAG_NAMESPACE, TAG_SUBPROGRAM, *TAG_TYPES):
            attributes = unit.attributes(ancestor)
            reference = attributes.get(AT_SPECIFICATION) or attributes.get(AT_ORIGIN)
            if AT_NAME not in attributes and reference and (target := unit.follow(reference)) and target[1] < ancestor:
                yield from _scopes(*target)
                name = target[0].string(target[0].attributes(target[1]).get(AT_NAME))
            else:
                name = unit.string(attributes.get(AT_NAME))
            yield name or ("(anonymous namespace)" if abbreviation.tag == TAG_NAMESPACE else "{unnamed type}")


def _find_functions(
    unit: Unit, parent: int, addresses: list[int], chains: dict[int, list[tuple[int, Attributes]]], thorough: bool
) -> None:
    """Start the chain of each address. Only a `thorough` search looks for functions in types and other functions."""
    for entry, abbreviation in unit.children(parent):
        if abbreviation.has_code and abbreviation.tag == TAG_SUBPROGRAM:
            attributes = unit.attributes(entry)
            held = within(ranges_of(unit, attributes), addresses, unit.info.elf.lowest_code)
            if held := [address for address in held if address not in chains]:
                chains.update((address, [(entry, attributes)]) for address in held)
                _add_inlined(unit, entry, held, chains)
                if all(address in chains for address in addresses):
                    return
        if abbreviation.has_children and (thorough or abbreviation.tag in (TAG_NAMESPACE, TAG_MODULE)):
            _find_functions(unit, entry, addresses, chains, thorough)


def _add_inlined(
    unit: Unit, parent: int, addresses: list[int], chains: dict[int, list[tuple[int, Attributes]]]
) -> None:
    for entry, abbreviation in unit.children(parent):
        is_inlined = abbreviation.tag == TAG_INLINED
        if is_inlined and abbreviation.has_code:
            attributes = unit.attributes(entry)
            if held := within(ranges_of(unit, attributes), addresses, unit.info.elf.lowest_code):
                for address in held:
                    chains[address].append((entry, attributes))
                _add_inlined(unit, entry, held, chains)
                if not (addresses := sorted(set(addresses).difference(held))):
                    return
        elif abbreviation.tag in TAG_BLOCKS and abbreviation.has_children:
            # A block's own ranges do not always cover those of the calls within it, so they are not consulted.
            _add_inlined(unit, entry, addresses, chains)
