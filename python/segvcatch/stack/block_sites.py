"""Which call on a hunted block's stacks matters: not malloc or memcpy, but the code that asked for them."""

from __future__ import annotations

import re
from itertools import dropwhile, takewhile
from typing import NamedTuple

from segvcatch.format.base import replace
from segvcatch.format.model import Block, BlockStack, Dump, Thread
from segvcatch.known.libraries import Trait, has_trait
from segvcatch.stack.array_functions import public_name
from segvcatch.stack.calls import Call, all_calls, is_language_helper

ERRORS = ("overflow", "damage", "use-after-free", "double-free")
# What libraries put between their own code and malloc, free or memcpy.
_WRAPPER = (
    r"operator (new|delete)|_*(rust|rdl|rg)_(re|de)?alloc|__rustc::|(NRT|nrt)_|_?Py(_\w+|Object_TypeCheck)$"
    r"|c10::(alloc_cpu|free_cpu|DefaultCPUAllocator)|Eigen::internal::\w*aligned_|cv::fast(Malloc|Free)"
    r"|(?i:(\w+::)*(\w*_|x)?(m|c|re)alloc\d*|sqlite3(mem|db)?_?(malloc|realloc|free)\w*|crypto_free|g_free)$"
    r"|_*mem(cpy|move|set)\w*$"
)
# The templates that bind a function to Python, and those of the C++ library whose names are too odd to demangle.
_GLUE = r"(pybind11|nanobind)(::|_(meta|object)_)|_ZN[KORV]*(8pybind11|8nanobind|St)"
# What runs when a Python object loses its last reference.
_DEALLOCATOR = r"(?i)(?<!rust_)(?<!rdl_)(?<!::)dealloc(_\w+)?$|^pybind11::class_.*::dealloc$"
_COLLECTOR = r"_?(PyGC_Collect|gc_collect)|collect$|delete_garbage"
# The bytes of a bytes, str or ctypes object lie at least this far into it.
_CONTENTS_OFFSET = 32


class Site(NamedTuple):
    """Where a block was allocated, used or freed."""

    calls: list[Call]  # the whole stack, innermost first
    call: Call | None  # the library's function that matters. None if Python code did it, with no library between.
    deallocator: Call | None = None  # the outermost, if a Python object lost its last reference
    destructor: Call | None = None  # inside that, an extension's function that freed the block
    is_collection: bool = False  # the garbage collector did it, whatever code it interrupted

    @property
    def natives(self) -> list[Call]:
        return _natives(self.calls)


def hunted_block(dump: Dump) -> Block | None:
    """The block that the crash is about, unless its error is of a kind that only a later release knows."""
    block = dump.crash_info.block
    return block if block and block.error in ERRORS else None


def as_thread(dump: Dump, stack: BlockStack) -> Thread:
    """The stack, under the name that its thread has now."""
    name = next((thread.thread_name for thread in dump.threads if thread.thread_id == stack.thread_id), None)
    return Thread(stack.thread_id, name, frames=stack.frames, unwound=True)


def is_from_parent(dump: Dump, stack: BlockStack) -> bool:
    """Whether the stack is that of the parent's main thread, from before the fork."""
    return dump.process.fork is not None and stack.thread_id == dump.process.fork.parent_pid


def access_site(dump: Dump) -> Site:
    calls = all_calls(dump, dump.crashed or Thread())
    natives = _natives(calls)
    inside = list(takewhile(lambda call: not is_collector(call), natives))
    return Site(calls, _first_own(inside), is_collection=len(inside) < len(natives))


def allocation_site(dump: Dump, stack: BlockStack | None) -> Site:
    calls = all_calls(dump, Thread(frames=stack.frames if stack else []))
    return Site(calls, _operation(_natives(calls)))


def release_site(dump: Dump, stack: BlockStack | Thread | None) -> Site:
    """A deallocator only follows from the loss of a last reference, so it is the code that dropped it that counts."""
    calls = all_calls(dump, Thread(frames=stack.frames if stack else []))
    natives = list(takewhile(lambda call: not is_collector(call), _natives(calls)))
    is_collection = len(natives) < len(_natives(calls))
    last = max((index for index, call in enumerate(natives) if re.search(_DEALLOCATOR, call.name)), default=-1)
    if last < 0:
        return Site(calls, _operation(natives), is_collection=is_collection)
    inner = _first_own(natives[: last + 1])
    destructor = None if inner is None or is_array_library(inner) else inner
    return Site(calls, _operation(natives[last + 1 :]), natives[last], destructor, is_collection)


def suspects_of_block(dump: Dump) -> list[Call]:
    """The libraries' calls that may be at fault. Whatever found damage after the write is not among them."""
    block = hunted_block(dump)
    if block is None or block.error == "damage":
        return []
    if is_used_as_object(dump, block):  # any code may be the next to use it
        return list(filter(None, [release_site(dump, block.freed).call]))
    last = release_site(dump, dump.crashed) if block.error == "double-free" else access_site(dump)
    sites = [last] if block.error == "overflow" else [release_site(dump, block.freed), last]
    return [call for site in sites if (call := site.destructor or site.call)]


def without_allocator(thread: Thread, site: Site) -> Thread:
    """`thread` without the calls inside the one that matters, which are the same for every block."""
    top = site.destructor or site.deallocator or site.call or next(iter(site.calls[len(site.natives) :]), None)
    if top is None:
        return thread
    _, *outer = dropwhile(lambda frame: frame is not top.frame, thread.frames)
    inlines = list(dropwhile(lambda inline: inline is not top.source, top.frame.inlines))
    return replace(thread, frames=[replace(top.frame, inlines=inlines), *outer])


def is_used_as_object(dump: Dump, block: Block) -> bool:
    """Whether the freed block was a Python object, and was not merely pointed into for its contents."""
    if not block.python_type or block.error != "use-after-free":
        return False
    user = next((call.role for call in access_site(dump).natives), "interpreter")  # whose loop has no frame
    if user in ("runtime", "ours"):
        return False
    has_raw_contents = user == "bridge" or re.match(r"(bytes|str)$|c_", block.python_type)
    return user == "interpreter" or (block.offset or 0) < _CONTENTS_OFFSET or not has_raw_contents


def is_array_library(call: Call) -> bool:
    return has_trait(call.module, Trait.ARRAYS)


def is_glue(call: Call) -> bool:
    """Whether the name is a template's, and says nothing of the function that was inlined into it or has returned."""
    return bool(re.match(_GLUE, call.name))


def _natives(calls: list[Call]) -> list[Call]:
    return list(takewhile(lambda call: call.frame.is_native, calls))


def is_collector(call: Call) -> bool:
    return call.role == "interpreter" and bool(re.match(_COLLECTOR, call.function))


def _is_own(call: Call) -> bool:
    if call.frame.is_guess or has_trait(call.module, Trait.ALLOCATOR):
        return False
    return call.role == "library" or (call.role == "unknown" and bool(call.function))


def _first_own(natives: list[Call]) -> Call | None:
    """The innermost function with an informative name, of the first library that the stack meets.

    Beyond ctypes or cffi lies only the interpreter's way of making the call.
    """
    inside = list(takewhile(lambda call: not has_trait(call.module, Trait.TRAMPOLINE), natives))
    own = [call for call in inside if _is_own(call) and not re.match(_WRAPPER, call.name)]
    if not own:
        return next((call for call in reversed(inside) if _is_own(call) and not call.inlined), None)
    first = next((call for call in own if not is_language_helper(call)), own[0])
    library = [call for call in own[own.index(first) :] if call.module is first.module]
    named = (call for call in library if call.function and not (is_glue(call) or is_language_helper(call)))
    return next(named, None) or next((call for call in library if not call.inlined), first)


def _operation(natives: list[Call]) -> Call | None:
    """All of an array library's blocks come from one function, so there it is the operation that counts."""
    first = _first_own(natives)
    if first is None or not is_array_library(first):
        return first
    outward = natives[natives.index(first) :]
    run = list(takewhile(lambda call: is_array_library(call) or call.role == "runtime", outward))
    # An extension that makes an array for itself says more than the library's function that it called.
    outside = outward[len(run) :]
    if outside and _is_own(outside[0]):
        return _first_own(outside)
    entries = [call for call in reversed(run) if call.role == "library" and not is_language_helper(call)]
    named = (call for call in entries if not is_glue(call))
    return next(filter(public_name, entries), None) or next(named, first)
