"""The chain of calls at an address: the inlined ones, and the function that holds them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from segvcatch.symbols.dwarf import Call
from segvcatch.symbols.dwarf import constants as dw
from segvcatch.symbols.dwarf.entries import Entry
from segvcatch.symbols.dwarf.lines import LineTable, Row
from segvcatch.symbols.dwarf.ranges import ranges_of, units_for, within
from segvcatch.symbols.dwarf.units import Attributes, DebugInfo, Unit

Chains = dict[int, list[tuple[int, Attributes]]]

_TYPE_TAGS = (dw.TAG_class_type, dw.TAG_structure_type, dw.TAG_union_type)
BLOCK_TAGS = (dw.TAG_lexical_block, dw.TAG_catch_block, dw.TAG_try_block)
_C_LANGUAGES = (dw.LANG_C89, dw.LANG_C, dw.LANG_C99, dw.LANG_C11, dw.LANG_C17)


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
    info.forget_units()


def chains_in(unit: Unit, addresses: list[int]) -> Chains:
    """The entry of the function at each of the sorted `addresses`, then those of its inlined calls, outermost first."""
    chains: Chains = {}
    for thorough in (False, True):
        if missing := [address for address in addresses if address not in chains]:
            _find_functions(unit, unit.root, missing, chains, thorough)
    return chains


class _Reader:
    def __init__(self) -> None:
        self._tables: dict[Unit, LineTable] = {}
        self._functions: dict[Entry, _Function] = {}

    def calls_in(self, unit: Unit, addresses: list[int]) -> Iterator[tuple[int, list[Call]]]:
        if not (table := self._table(unit)):
            return
        rows = table.rows_for(addresses)
        chains = chains_in(unit, addresses)
        for address in addresses:
            file, line = rows.get(address, Row())[:2]
            calls = []
            for entry, attributes in reversed(chains.get(address, [(0, {})])):
                function, path = self._function(Entry(unit, entry)) if entry else _Function(), table.path(file)
                first_line = function.line if function.file == path else None
                calls.append(Call(function.name, path, line or None, table.md5(file), function.plain_name, first_line))
                file, line = attributes.get(dw.AT_call_file, (0, -1))[1], attributes.get(dw.AT_call_line, (0, 0))[1]
            yield address, calls

    def _table(self, unit: Unit) -> LineTable | None:
        if unit not in self._tables and dw.AT_stmt_list in unit.root_attributes:
            self._tables[unit] = LineTable(unit)
        return self._tables.get(unit)

    def _function(self, entry: Entry) -> _Function:
        if entry not in self._functions:
            self._functions[entry] = self._describe(entry)
        return self._functions[entry]

    def _describe(self, function: Entry) -> _Function:
        """Gather what an instance, its abstract origin and its declaration each say of a function."""
        mangled = plain = qualified = file = line = None
        is_c = function.unit.root_number(dw.AT_language) in _C_LANGUAGES
        for origin in function.origins(dw.AT_specification):
            unit, attributes = origin.unit, origin.attributes
            mangled = mangled or origin.string(dw.AT_linkage_name, dw.AT_MIPS_linkage_name)
            if not plain and (plain := unit.string(attributes.get(dw.AT_name))):
                qualified = plain if mangled or is_c else "::".join([*scopes_of(origin), plain])
            if line is None and dw.AT_decl_line in attributes:
                line = attributes[dw.AT_decl_line][1]
            if file is None and dw.AT_decl_file in attributes and (table := self._table(unit)):
                file = table.path(attributes[dw.AT_decl_file][1])
        # In C a linkage name is an `asm` label, such as glibc's __GI_abort.
        return _Function(plain or mangled if is_c else mangled or qualified, plain, file, line)


def scopes_of(entry: Entry) -> Iterator[str]:
    """What stands before a name. GCC records no mangled name for a function that is private to its file."""
    for position, abbreviation in entry.unit.ancestors(entry.position):
        if abbreviation.tag in (dw.TAG_namespace, dw.TAG_subprogram, *_TYPE_TAGS):
            scope = Entry(entry.unit, position)
            origin = scope.follow(dw.AT_specification, dw.AT_abstract_origin)
            if dw.AT_name not in scope.attributes and origin and origin.position < position:
                yield from scopes_of(scope := origin)
            unnamed = "(anonymous namespace)" if abbreviation.tag == dw.TAG_namespace else "{unnamed type}"
            yield scope.string(dw.AT_name) or unnamed


def _find_functions(unit: Unit, parent: int, addresses: list[int], chains: Chains, thorough: bool) -> None:
    """Start the chain of each address. Only a `thorough` search looks for functions in types and other functions."""
    for entry, abbreviation in unit.children(parent):
        if abbreviation.has_code and abbreviation.tag == dw.TAG_subprogram:
            attributes = unit.attributes(entry)
            held = within(ranges_of(unit, attributes), addresses, unit.info.elf.lowest_code)
            if held := [address for address in held if address not in chains]:
                chains.update((address, [(entry, attributes)]) for address in held)
                _add_inlined(unit, entry, held, chains)
                if all(address in chains for address in addresses):
                    return
        if abbreviation.has_children and (thorough or abbreviation.tag in (dw.TAG_namespace, dw.TAG_module)):
            _find_functions(unit, entry, addresses, chains, thorough)


def _add_inlined(unit: Unit, parent: int, addresses: list[int], chains: Chains) -> None:
    for entry, abbreviation in unit.children(parent):
        is_inlined = abbreviation.tag == dw.TAG_inlined_subroutine
        if is_inlined and abbreviation.has_code:
            attributes = unit.attributes(entry)
            if held := within(ranges_of(unit, attributes), addresses, unit.info.elf.lowest_code):
                for address in held:
                    chains[address].append((entry, attributes))
                _add_inlined(unit, entry, held, chains)
                if not (addresses := sorted(set(addresses).difference(held))):
                    return
        elif abbreviation.tag in BLOCK_TAGS and abbreviation.has_children:
            # A block's own ranges do not always cover those of the calls within it, so they are not consulted.
            _add_inlined(unit, entry, addresses, chains)
