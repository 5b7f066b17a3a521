"""A read, a write or a jump went to a bad address, or the allocator met damage."""

from __future__ import annotations

from segvcatch.diagnosis.facts import NULL_ZONE, is_canonical, signed
from segvcatch.diagnosis.next_command import why_advice
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptoms.description import Description
from segvcatch.diagnosis.wording import MAX_NAME, describe
from segvcatch.known.libraries import Trait, has_trait
from segvcatch.phrases import clip, count, size
from segvcatch.stack.aborts import is_guard_allocator
from segvcatch.stack.glibc_messages import heap_complaint

# A loop that runs off a buffer faults within one vector of the first page that is missing.
_VECTOR = 64


def null_pointer(scene: Scene) -> Description:
    facts, blame, offset = scene.facts, scene.blame, signed(scene.facts.address or 0)
    if offset >= NULL_ZONE:
        remark = f", indexed from the register {facts.operand and facts.operand.base}, which is null"
    else:
        remark = f", {count(abs(offset), 'byte')} {'before' if offset < 0 else 'from'} a null pointer" * bool(offset)
    what = f"Null pointer {facts.access}"
    if blame.site and blame.site is blame.null_source:
        callee = facts.natives[facts.natives.index(blame.site) - 1]
        what = f"A null pointer was passed to {clip(callee.label, MAX_NAME) or callee.frame.module}"
    evidence = [f"The {facts.access} is at {facts.address or 0:#x}{remark}.", *scene.words.fault_evidence()]
    if (source := blame.null_source) and source.role == "library" and not blame.is_null_source_sure:
        evidence.append(f"The null pointer may have come from its caller, {describe(source)}.")
    return Description(
        f"{what} {scene.words.where}.",
        evidence,
        "Check that call's arguments for an object that is empty, closed, released or not yet set up. "
        f"Native code should raise an error instead, so report it to {scene.words.report_to}.",
        why_advice(scene.dump),
        is_certain=0 <= offset < NULL_ZONE,
    )


def unmapped(scene: Scene) -> Description:
    facts, address = scene.facts, scene.facts.bad_address or 0
    evidence = [f"The {facts.access} is at {address:#x}."]
    if facts.is_protection_fault and facts.instruction:
        evidence = [f"{facts.instruction.text} uses {address:#x}, and no address has such upper bits."]
    remark = ""
    if abs(signed(address)) < NULL_ZONE and facts.operand and facts.operand.base_value:
        remark = f": the pointer is the number {signed(facts.operand.base_value):,}, so it was overwritten or never set"
    elif _looks_like_text(facts.operand.base_value or 0 if facts.operand else address):
        remark = ": the pointer's bytes are text"
    elif not (facts.is_arm or is_canonical(address)):
        remark = ": the pointer is garbage"
    elif (
        (operand := facts.operand)
        and operand.index_register
        and operand.scale > 1
        and scene.dump.mapping_at(operand.base_value)
    ):
        remark = f": a valid pointer was indexed by {signed(facts.registers[operand.index_register]):,}"
    elif any(0 <= address - mapping.end < _VECTOR for mapping in scene.dump.memory_map):
        remark = ", just past the end of mapped memory"
    return Description(
        f"{scene.words.access_phrase} an address where nothing is mapped {scene.words.where}{remark}.",
        [*evidence, *scene.words.fault_evidence()],
        "Look for a buffer that was freed, closed or unmapped while an array still pointed to it, and for an index far "
        f"out of range. If the input is valid, report it to {scene.words.report_to}.",
        why_advice(scene.dump),
    )


def _looks_like_text(pointer: int) -> bool:
    """A pointer into the heap is printable now and then, but has only six bytes."""
    return bool(pointer >> 48) and all(32 <= byte < 127 for byte in pointer.to_bytes(8, "little").rstrip(b"\0"))


def protected(scene: Scene) -> Description:
    advice = "Look for an index past the end of a buffer, or a buffer that was used after it was released."
    if any(has_trait(module, Trait.GPU_DRIVER) for module in scene.dump.modules):
        advice += " GPU memory looks like this to the CPU, so check that no GPU buffer goes to code for the CPU."
    summary = f"{scene.words.access_phrase} memory that is reserved or a guard page {scene.words.where}."
    return Description(summary, _within_mapping(scene), advice, why_advice(scene.dump))


def read_only(scene: Scene) -> Description:
    mapping, module = scene.dump.mapping_at(scene.facts.address), scene.dump.module_at(scene.facts.address)
    is_bystander = module is not None and not scene.facts.is_running_in(module)  # it only lies where the write went
    name = scene.words.mapping_name(mapping) if mapping and not is_bystander else "a library's code or constants"
    summary = f"Write to a read-only mapping of {name} {scene.words.where}."
    if module is None:
        advice = (
            "Copy the data before changing it in place, or map it for writing "
            '(with NumPy, mode "c" for a private copy or "r+" to change the file).'
        )
        return Description(summary, _within_mapping(scene), advice)
    advice = (
        f"The target is a string literal, or the pointer or the index is wrong. Report it to {scene.words.report_to}."
    )
    return Description(summary, _within_mapping(scene), advice, why_advice(scene.dump))


def _within_mapping(scene: Scene) -> list[str]:
    address = scene.facts.address or 0
    mapping = scene.dump.mapping_at(address)
    lines = [
        f"{address:#x} is at offset {address - each.start:,} of a mapping of {size(each.end - each.start)} "
        f"with the permissions {each.permissions}."
        for each in filter(None, [mapping])
    ]
    return [*lines, *scene.words.fault_evidence()]


def misaligned(scene: Scene) -> Description:
    instruction = scene.facts.instruction if scene.facts.is_protection_fault else None
    facts = [
        f"{instruction.text} needs a multiple of {operand.size}, and its address is {operand.address:#x}."
        for operand in (instruction.operands if instruction else ())
        if instruction and operand.is_misaligned_vector
    ] or [f"The kernel reports an alignment fault at {scene.facts.address or 0:#x}."]
    return Description(
        f"Misaligned memory access {scene.words.where}.",
        [*facts, *scene.words.fault_evidence()],
        "Pass a fresh copy of the data: a view at an odd offset into bytes or a file is the usual cause. "
        f"If the data is the library's own, report it to {scene.words.report_to}.",
    )


def wild_jump(scene: Scene) -> Description:
    facts, target = scene.facts, scene.facts.jump_target
    # x86 refuses a target that cannot be an address before it jumps, so the PC is then still the caller's.
    caller = next(iter(facts.natives[facts.is_jump :]), None)
    pointer = "a bad pointer" if target is None else f"the bad pointer {target:#x}" if target else "a null pointer"
    evidence = [f"The caller is {describe(caller)}."] if caller else []
    if target and (mapping := scene.dump.mapping_at(target)):
        state = "not executable" if "x" not in mapping.permissions else "executable, but no instruction starts there"
        evidence.append(f"{target:#x} is in {scene.words.mapping_name(mapping)}, which is {state}.")
    advice = (
        "A function pointer, a virtual table or a return address was unset, overwritten or out of date. "
        "Look for a ctypes or cffi callback that was garbage-collected, an object used after it was freed, or a "
        f"library that was unloaded. If none is yours, report it to {scene.words.report_to}."
    )
    command = why_advice(scene.dump)
    return Description(f"Call through {pointer} {scene.words.where}.", evidence, advice, command)


def missing_page(scene: Scene) -> Description:
    file = scene.facts.crash.file
    evidence = [f"The {scene.facts.access} is at offset {file.offset:,} of {file.path}."] if file else []
    return Description(
        f"The kernel could not supply a page of {file.path if file else 'a mapped file'} {scene.words.where}.",
        [*evidence, *scene.words.fault_evidence()],
        "The file was being rewritten, or its storage or its quota failed. Load it without mmap to get an error.",
        "`dmesg` on this host would show an I/O error.",
    )


def heap_damaged(scene: Scene) -> Description:
    facts, allocator = scene.facts, scene.facts.allocator_call
    if facts.is_abort and any(map(is_guard_allocator, facts.natives)):
        return Description(
            f"A pointer that is not the start of a block was freed {scene.words.where}.",
            ["It points into the heap that `segvcatch hunt` guards, whose records the program cannot damage."],
            "Look for a pointer that was moved on before it was freed, or one to a block that was freed long before.",
        )
    complaint = heap_complaint(facts.message) if facts.is_abort else None
    evidence = [f'The allocator said: "{complaint}".'] if complaint else []
    if allocator and not complaint:
        verb = "aborted" if facts.is_abort else "faulted on its own records, or on a pointer that it never gave out"
        evidence.append(f"{describe(allocator)} {verb}.")
    return Description(
        "The heap was corrupted earlier, or a bad pointer was freed, so this stack may be innocent: "
        f"the allocator noticed it {scene.words.where}.",
        evidence,
        "Suspect the native calls just before this one, and the indexes and shapes that they were given.",
        why_advice(scene.dump),
        is_certain=bool(complaint),
    )
