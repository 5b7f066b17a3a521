"""The allocator met damage that was done earlier."""

from __future__ import annotations

import re

from segvcatch.dump.model import Finding
from segvcatch.findings.scene import Scene, describe
from segvcatch.stacks.calls import Call

ID = "heap-corruption"
_MESSAGES = (
    r"(?m)^(Fatal glibc error: )?(\w*(free|alloc|chunk|consolidate|tcache)\w*( ?\(\))?:|double free or corruption"
    r"|corrupted (size|double-linked|top|unsorted)|invalid (fastbin|chunk)|malloc(\.c:| assertion))"
)
_ALLOCATING = (
    r"(__GI_)?_*(libc_|int_|mid_|je_|tc_|mi_)?(c?free|malloc|calloc|realloc|memalign|posix_memalign|aligned_alloc)"
    r"(_(chunk|merge_chunk|consolidate|printerr))?$|unlink_chunk|tcache_|sysmalloc|munmap_chunk"
)
_PYTHONS_ALLOCATOR = r"pymalloc_(alloc|free)|_?PyObject_(Malloc|Free|Calloc|Realloc)$|_PyMem_DebugCheckAddress"
_ALLOCATORS = ("libjemalloc", "libtcmalloc", "libmimalloc")


def find(scene: Scene) -> Finding | None:
    if not (scene.is_abort or scene.is_memory_fault) or scene.stated("stack-overflow", "gil-not-held"):
        return None
    allocator = _allocator_call(scene)
    complained = scene.is_abort and bool(re.search(_MESSAGES, scene.message))
    if not (complained or allocator):
        return None
    message = scene.message.strip().partition("\n")[0]
    evidence = [f'The allocator said: "{message}".'] if complained else []
    if allocator:
        verb = "aborted" if scene.is_abort else "faulted on its own records, or on a pointer that it never gave out"
        evidence.append(f"{describe(allocator)} {verb}.")
    evidence.append("A write past a block's end, a use after free or a second free leaves such damage.")
    return Finding(
        ID,
        "certain" if complained else "likely",
        f"The heap was corrupted earlier, so this stack may be innocent: the allocator only noticed it {scene.where}.",
        evidence,
        "Suspect the native calls just before this one, and the indexes and shapes that they were given. "
        "To find the writer, run `PYTHONMALLOC=malloc valgrind python …`, which stops at the bad write. "
        "A faster check is `LD_PRELOAD=libc_malloc_debug.so.0 MALLOC_CHECK_=3 PYTHONMALLOC=debug python …`.",
    )


def _allocator_call(scene: Scene) -> Call | None:
    """The allocator's entry point, if everything inside it is the allocator's or the C library's."""
    found = None
    for call in scene.natives:
        if call.role == "runtime":
            found = call if re.match(_ALLOCATING, call.function) else found
        elif call.module and call.module.filename.startswith(_ALLOCATORS):
            found = call
        elif call.role == "interpreter" and re.match(_PYTHONS_ALLOCATOR, call.function):
            return call
        elif not (call.role == "interpreter" and (call.inlined or "fatal" in call.function.lower())):
            break
    return found
