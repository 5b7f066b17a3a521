"""What a compiler records of a call: where it goes, and how to work out afterwards what it passed."""

from __future__ import annotations

from collections.abc import Iterator

from segvcatch.symbols.dwarf import constants as dw
from segvcatch.symbols.dwarf.call_chains import BLOCK_TAGS
from segvcatch.symbols.dwarf.entries import Entry
from segvcatch.symbols.dwarf.expressions import Passed, register_of

_SITE_TAGS = (dw.TAG_call_site, dw.TAG_GNU_call_site)
_LISTS_ITS_TAIL_CALLS = (
    dw.AT_call_all_calls,
    dw.AT_call_all_tail_calls,
    dw.AT_GNU_all_call_sites,
    dw.AT_GNU_all_tail_call_sites,
)
_MAX_TAIL_CALLED = 32


def _sites(scope: Entry) -> Iterator[Entry]:
    for child in scope.children(*_SITE_TAGS, *BLOCK_TAGS, dw.TAG_inlined_subroutine):
        if child.tag in _SITE_TAGS:
            yield child
        else:
            yield from _sites(child)


def _is_tail_call(site: Entry) -> bool:
    return site.number(dw.AT_call_tail_call, dw.AT_GNU_tail_call) is not None


def site_returning_to(function: Entry, address: int) -> Entry | None:
    found = (site for site in _sites(function) if site.address(dw.AT_call_return_pc, dw.AT_low_pc) == address)
    return next((site for site in found if not _is_tail_call(site)), None)


def callee_of(site: Entry) -> Entry | None:
    """The definition or declaration of the function that a direct call names."""
    return site.follow(dw.AT_call_origin, dw.AT_abstract_origin)


def target_of(site: Entry) -> bytes:
    """The expression for the address to which an indirect call goes."""
    return site.block(dw.AT_call_target, dw.AT_GNU_call_site_target) or b""


def value_passed(site: Entry, wanted: Passed) -> bytes:
    """The expression for an argument, in terms of the caller's frame. It is empty if none was recorded."""
    for parameter in site.children():
        if isinstance(wanted, Entry):
            matches = parameter.follow(dw.AT_call_parameter, dw.AT_abstract_origin) == wanted
        else:
            matches = register_of(parameter.block(dw.AT_location) or b"") == wanted
        if matches:
            return parameter.block(dw.AT_call_value, dw.AT_GNU_call_site_value) or b""
    return b""


def may_tail_call_itself(function: Entry) -> bool:
    """Whether it may have been entered again, with other arguments, since the call that the stack shows."""
    reached = [function]
    for each in reached:
        if each.number(*_LISTS_ITS_TAIL_CALLS) is None or len(reached) > _MAX_TAIL_CALLED:
            return True
        for callee in map(callee_of, filter(_is_tail_call, _sites(each))):
            if not callee or callee == function:
                return True
            if callee not in reached:
                reached.append(callee)
    return False
