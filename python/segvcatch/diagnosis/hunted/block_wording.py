"""The sentences about a hunted block that its three findings share."""

from __future__ import annotations

from itertools import takewhile

from segvcatch.diagnosis.blame import python_caller
from segvcatch.diagnosis.inputs.arrays import Array, arrays_in_reach
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.wording import describe, line_of, thread_label
from segvcatch.format.model import Block, BlockStack
from segvcatch.stack.array_functions import public_name
from segvcatch.stack.block_sites import (
    Site,
    allocation_site,
    as_thread,
    is_array_library,
    is_from_parent,
    is_glue,
    release_site,
)
from segvcatch.stack.calls import Call
from segvcatch.stack.owners import installed_name, owner

# An access this near a block was meant for it, whatever the registers hold.
NEAR_BYTES = 512


def a_block(block: Block, adjective: str = "") -> str:
    """Such as "an 8,000-byte block" or "a freed 64-byte block"."""
    words = f"{adjective} {block.size:,}-byte block".lstrip()
    leading = f"{block.size:,}".partition(",")[0]
    return f"{'an' if not adjective and (leading[0] == '8' or leading in ('11', '18')) else 'a'} {words}"


def where(scene: Scene, site: Site) -> str:
    """Of the crashing thread, such as ", in csr_todense (scipy 1.17.1), called from features.py:10"."""
    call = site.destructor or site.call
    bridge = next((call for call in reversed(site.natives) if call.role == "bridge"), None)
    if call:
        text = scene.words.located(call, _name(scene, call))
    elif site.is_collection:
        text = f"in a garbage collection {scene.words.located(None)}"
    elif bridge:
        text = f"in a {'cffi' if 'cffi' in (bridge.frame.module or '') else 'ctypes'} call {scene.words.located(None)}"
    else:
        text = scene.words.located(None) or scene.words.where
    return f", {text.strip()}" if text else ""


def allocated(scene: Scene, block: Block) -> str:
    """Such as "The block was allocated by numpy.zeros, called from _base.py:1320."."""
    noun = "object" if block.python_type and block.error == "use-after-free" else "block"
    if not (block.allocated and block.allocated.frames):
        return f"Where the {noun} was allocated is not known."
    when = ", before the fork" if is_from_parent(scene.dump, block.allocated) else ""
    return f"The {noun} was allocated {_by(scene, allocation_site(scene.dump, block.allocated))}{when}."


def freed(scene: Scene, block: Block, verb: str = "freed") -> str:
    """Such as "It was freed by evict (libcache.so), called from serve.py:20, on thread 7."."""
    if not (block.freed and block.freed.frames):
        return f"Where it was {verb} is not known."
    site, is_object = release_site(scene.dump, block.freed), bool(block.python_type)
    if site.is_collection and not site.call:
        how = f"during a garbage collection {_by(scene, site)}"
    elif site.deallocator or is_object:
        how = f"when {'its' if is_object else _owners(site)} last reference was dropped {_by(scene, site)}"
    else:
        how = f"{'when it was resized ' * (block.freed.function == 'realloc')}{_by(scene, site)}"
    if site.destructor and not is_object and not is_glue(site.destructor):
        how = f"by {_name(scene, site.destructor)}, {how}"
    return f"It was {verb} {how}{_on_thread(scene, block.freed)}."


def _name(scene: Scene, call: Call) -> str:
    return owner(scene.dump, call.module) if is_glue(call) else scene.words.place(call)


def _owners(site: Site) -> str:
    names = [call.name for call in site.natives if is_array_library(call)]
    if "array_dealloc" in names:
        return "its array's"
    return "its tensor's" if any("THPVariable" in name for name in names) else "its owner's"


def _by(scene: Scene, site: Site) -> str:
    python = [call for call in site.calls if not call.frame.is_native and not call.is_importlib]
    name = site.call and (public_name(site.call) or _name(scene, site.call))
    if site.call and is_array_library(site.call):
        # `numpy.ones` is Python code that calls `numpy.empty`.
        inside = list(
            takewhile(lambda call: (installed_name(call.frame.file or "") or "").startswith("numpy/"), python)
        )
        if 0 < len(inside) < len(python) and (outer := public_name(inside[-1])):
            name, python = outer, python[len(inside) :]
    if not python:
        is_interpreters = any(call.role == "interpreter" for call in site.calls)
        return f"by {name or ('the interpreter, outside Python code' if is_interpreters else describe(site.calls[0]))}"
    user, here = python_caller(python), scene.blame.python_caller
    line = line_of(python[0])
    # The user's line is worth its room where the first sentence has not given it.
    if user and user is not python[0] and user.is_users and not (here and line_of(here) == line_of(user)):
        line += f" (reached from {line_of(user)})"
    if name:
        return f"by {name}, called from {line}"
    return f"at {line}" if python[0].function.startswith("<") else f"in {python[0].function}, at {line}"


def _on_thread(scene: Scene, stack: BlockStack) -> str:
    dump = scene.dump
    if stack.thread_id == dump.crash_info.crashing_thread:
        return ""
    return ", before the fork" if is_from_parent(dump, stack) else f", on {thread_label(dump, as_thread(dump, stack))}"


def arrays_in(scene: Scene, block: Block) -> list[Array]:
    """The arrays that start in the block. Of several views, the user's come first, then named ones, then large ones."""
    end = block.address + block.size
    arrays = [array for array in arrays_in_reach(scene) if block.address <= array.buffer.address < end]
    return sorted(arrays, key=lambda one: (not one.variable.name, not one.is_users, one.buffer.start - one.buffer.end))


def array_name(array: Array) -> str:
    """A variable of a package's own means little without its function."""
    return array.label if array.is_users or not array.variable.name else f"{array.label} of {array.function}"


def doubt(scene: Scene, block: Block) -> list[str]:
    """Why the access may have been meant for another block."""
    is_near = -NEAR_BYTES < (block.offset or 0) < block.size + NEAR_BYTES
    if is_near or any(0 <= value - block.address <= block.size for value in scene.facts.registers.values()):
        return []
    return ["No register points into the block, so it may only be the nearest to a bad address."]


def extent(block: Block) -> str:
    origin = f", from {block.function}," if block.function else ""
    return f"The block{origin} lies from {block.address:#x} to {block.address + block.size:#x}."
