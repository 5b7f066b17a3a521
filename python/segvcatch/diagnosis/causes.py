"""Every cause. Their order here means nothing."""

from __future__ import annotations

from segvcatch.diagnosis.distributed.gpu_log import failed_gpu, failed_kernel
from segvcatch.diagnosis.fault.dangling_buffer import dangling_buffer
from segvcatch.diagnosis.fault.filesystem_full import filesystem_full
from segvcatch.diagnosis.fault.mapped_file_truncated import mapped_file_truncated
from segvcatch.diagnosis.fault.out_of_bounds import out_of_bounds
from segvcatch.diagnosis.fault.recursion import endless_recursion, recursion_limit
from segvcatch.diagnosis.fault.truncated_pointer import truncated_pointer
from segvcatch.diagnosis.fault.unsupported_instruction import unsupported_instruction
from segvcatch.diagnosis.heap.allocation_failed import allocation_failed
from segvcatch.diagnosis.heap.freed_callback import freed_callback
from segvcatch.diagnosis.heap.freed_python_object import freed_python_object
from segvcatch.diagnosis.heap.out_of_memory import out_of_memory
from segvcatch.diagnosis.heap.refcount_underflow import refcount_underflow
from segvcatch.diagnosis.heap.use_after_free import use_after_free
from segvcatch.diagnosis.hunted.misuse import buffer_overflow, double_free, freed_block
from segvcatch.diagnosis.inputs import odd_values
from segvcatch.diagnosis.libraries.duplicate_runtime import duplicate_runtime
from segvcatch.diagnosis.libraries.foreign_library import foreign_library
from segvcatch.diagnosis.libraries.library_load import library_load
from segvcatch.diagnosis.libraries.library_replaced import library_replaced
from segvcatch.diagnosis.libraries.numpy_abi_mismatch import numpy_abi_mismatch
from segvcatch.diagnosis.libraries.prerelease_python import prerelease_python
from segvcatch.diagnosis.libraries.stated_error import stated_error
from segvcatch.diagnosis.libraries.symbol_collision import symbol_collision
from segvcatch.diagnosis.process.concurrent_use import concurrent_use
from segvcatch.diagnosis.process.earlier_error import earlier_error, limit_reached
from segvcatch.diagnosis.process.exit_race import exit_race
from segvcatch.diagnosis.process.forked_child import forked_child
from segvcatch.diagnosis.process.gil_not_held import gil_not_held
from segvcatch.diagnosis.process.interpreter_shutdown import interpreter_shutdown
from segvcatch.diagnosis.stall.blocked_io import blocked_io
from segvcatch.diagnosis.stall.busy_loop import busy_loop
from segvcatch.diagnosis.stall.dead_worker import dead_worker
from segvcatch.diagnosis.stall.deadlock import deadlock
from segvcatch.diagnosis.stall.polled_file import polled_file
from segvcatch.diagnosis.symptoms.table import SYMPTOM_IDS
from segvcatch.known.messages import MEANINGS

CAUSES = (
    *(failed_kernel, failed_gpu),
    *(dangling_buffer, endless_recursion, filesystem_full, mapped_file_truncated, out_of_bounds, truncated_pointer),
    *(recursion_limit, unsupported_instruction),
    *(allocation_failed, freed_callback, freed_python_object, out_of_memory, refcount_underflow, use_after_free),
    *(buffer_overflow, double_free, freed_block),
    *(odd_values.empty_array, odd_values.index_out_of_range, odd_values.non_finite_input, odd_values.none_input),
    *(odd_values.object_array_in_file, odd_values.oversized_input, odd_values.zero_input),
    *(duplicate_runtime, foreign_library, library_load, library_replaced, numpy_abi_mismatch, prerelease_python),
    *(stated_error, symbol_collision),
    *(concurrent_use, earlier_error, exit_race, forked_child, gil_not_held, interpreter_shutdown, limit_reached),
    *(blocked_io, busy_loop, dead_worker, deadlock, polled_file),
)
# Only an experiment of `segvcatch why` can show these.
TESTED_IDS = ("array-layout", "odd-value", "import-order", "instruction-set", "thread-pool")
FINDING_IDS = {
    *TESTED_IDS,
    *(cause.id for cause in CAUSES if cause.id),
    *(meaning.finding for meaning in MEANINGS),
    *SYMPTOM_IDS,
}
