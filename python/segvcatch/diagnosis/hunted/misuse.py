"""The misuse of a block that `segvcatch hunt` stopped at."""

from __future__ import annotations

from segvcatch.diagnosis.cause import Claim, cause
from segvcatch.diagnosis.hunted import freed, overrun
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import Symptom
from segvcatch.stack.block_sites import hunted_block


@cause("buffer-overflow", Symptom.HUNTED_ACCESS | Symptom.HUNTED_DAMAGE)
def buffer_overflow(scene: Scene) -> Claim | None:
    block = hunted_block(scene.dump)
    if not block or block.error == "double-free":
        return None
    if block.error == "damage":
        return overrun.damage(scene, block)
    return overrun.stray_access(scene, block) or (overrun.access(scene, block) if block.error == "overflow" else None)


@cause("use-after-free", Symptom.HUNTED_ACCESS)
def freed_block(scene: Scene) -> Claim | None:
    block = hunted_block(scene.dump)
    is_meant = block and block.error == "use-after-free" and not overrun.stray_access(scene, block)
    return freed.use(scene, block) if block and is_meant else None


@cause("double-free", Symptom.HUNTED_ACCESS)
def double_free(scene: Scene) -> Claim | None:
    block = hunted_block(scene.dump)
    return freed.second_free(scene, block) if block and block.error == "double-free" else None
