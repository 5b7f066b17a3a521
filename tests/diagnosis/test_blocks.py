"""What is said of a hunted block, on made-up dumps. test_hunted_processes.py has real ones."""

import pytest

from segvcatch.diagnosis.scene import Scene
from segvcatch.format import model
from support import made_up
from support.diagnosing import diagnosed, said, stated
from support.made_up import BLOCK, LIBC, LIBPYTHON, NUMPY, SITE, hunted, native, python

CACHE = made_up.module(f"{SITE}/cache/_cache.cpython-311-x86_64-linux-gnu.so", made_up.package("cache", "2.0"))
SCIPY = made_up.module(f"{SITE}/scipy/sparse/_sparsetools.so", made_up.package("scipy", "1.17.1"))
EVALUATE = native("_PyEval_EvalFrameDefault", LIBPYTHON)


def stack(*natives, line=5, function="step"):
    """Names are the cache's functions."""
    frames = [native(each, CACHE) if isinstance(each, str) else each for each in natives]
    return [*frames, EVALUATE, python(function, line=line)]


def numpy(entry):
    inner = ("default_calloc", "PyDataMem_UserNEW_ZEROED", "PyArray_NewFromDescr_int", entry)
    return [*(native(name, NUMPY) for name in inner), native("cfunction_vectorcall", LIBPYTHON)]


def summary(dump):
    return diagnosed(dump).findings[0].summary


def array(name, start, length):
    buffer = model.Buffer(start, start, start + 8 * length, 8)
    return model.Local(name, "numpy.ndarray", shape=[length], dtype="float64", device="cpu", buffer=buffer)


def test_overflow_names_the_access_the_allocation_and_the_array():
    user = python("densify", "/srv/job/features.py", 10)
    base = python("_process_toarray_args", f"{SITE}/scipy/sparse/_base.py", 1320)
    variables = [array("other", BLOCK * 2, 9), array("view", BLOCK + 80, 5), array("out", BLOCK, 1000)]
    inner = python("toarray", f"{SITE}/scipy/sparse/_compressed.py", 999, locals=variables)
    frames = native("__memmove_avx_unaligned_erms", LIBC), native("csr_todense", SCIPY), EVALUATE, inner, user
    dump = hunted("overflow", *frames, allocated=[*numpy("array_zeros"), base, user], size=8000, access="write")
    assert summary(dump) == (
        "Write just past the end of an 8,000-byte block, in csr_todense (scipy 1.17.1), called from features.py:10. "
        "The block was allocated by numpy.zeros, called from _base.py:1320. "
        "It holds the array `out` (float64, shape (1000,)) of toarray."
    )
    assert [(finding.id, finding.confidence) for finding in dump.findings] == [("buffer-overflow", "certain")]
    assert "element 1,000" in said(dump, "buffer-overflow")


@pytest.mark.parametrize(
    ("size", "offset", "words"),
    [(11, -1, "1 byte before the start of an 11-byte"), (110, 112, "2 bytes past the end of a 110-byte")],
)
def test_distance_is_from_the_nearer_end(size, offset, words):
    assert summary(hunted("overflow", *stack("peek"), size=size, offset=offset)).startswith(f"Read {words} block")


@pytest.mark.parametrize(
    ("frames", "words"),
    [
        (stack("__gnu_cxx::new_allocator<int>::allocate(unsigned long)", "xmalloc", "grow"), "by grow (cache 2.0)"),
        (stack(native("strdup", LIBC), "intern"), "by intern (cache 2.0), called from train.py:5."),
        (stack(native("PyList_New", LIBPYTHON), "keys"), "by keys (cache 2.0)"),
        (stack(native("PyList_New", LIBPYTHON)), "in step, at train.py:5."),
        (stack(*numpy("PyArray_New")[:-1], "to_array"), "by to_array (cache 2.0)"),
        (stack(*numpy("array_astype")), "by numpy.ndarray.astype,"),
        (stack(*numpy("array_add")), "by array_add (numpy 2.4.6),"),
        (
            stack(native("c10::alloc_cpu()"), native("torch::autograd::THPVariable_empty()")),
            "by torch.empty,",
        ),
        (
            [*numpy("array_empty"), python("ones", f"{SITE}/numpy/_core/numeric.py", 233), python("step", line=5)],
            "by numpy.ones, called from train.py:5.",
        ),
        (
            [native("grow", CACHE), python("put", f"{SITE}/cache/api.py", 7), python("fill", line=2)],
            "by grow (cache 2.0), called from api.py:7 (reached from train.py:2).",
        ),
    ],
)
def test_allocation_is_named_by_the_function_that_matters(frames, words):
    assert f"The block was allocated {words}" in summary(hunted("overflow", *stack("peek", line=9), allocated=frames))


def test_missing_stacks_are_said_to_be_missing():
    text = summary(hunted("use-after-free", *stack("peek"), block={"allocated": None}))
    assert text.endswith("Where the block was allocated is not known. Where it was freed is not known.")


def test_release_on_another_thread_names_it():
    evictor = made_up.thread(python("wait"), thread_id=7, name="evictor")
    dump = hunted("use-after-free", *stack("peek"), freed=stack("evict", line=8), freed_on=7, others=[evictor])
    assert summary(dump).endswith('It was freed by evict (cache 2.0), called from train.py:8, on thread 7 "evictor".')


def test_deallocator_is_not_blamed_for_the_reference_that_another_dropped():
    dealloc = native("default_free", NUMPY), native("array_dealloc", NUMPY), native("_Py_Dealloc", LIBPYTHON)
    dump = hunted("use-after-free", *stack("peek"), freed=stack(*dealloc, function="pointer_of", line=3))
    assert summary(dump).endswith("when its array's last reference was dropped in pointer_of, at train.py:3.")
    assert Scene(dump).words.report_to == "cache"


def test_block_that_the_interpreter_only_used_is_no_python_object():
    dump = hunted("use-after-free", *stack(native("unpack_single", LIBPYTHON)), allocated=stack("make"))
    assert "reference-count" not in summary(dump)


def test_pointer_to_the_characters_of_freed_bytes_is_no_reference_count_bug():
    block = {"python_type": "bytes"}
    assert "reference-count" not in summary(hunted("use-after-free", *stack("peek"), offset=32, block=block))
    assert "reference-count" in summary(hunted("use-after-free", *stack("peek"), offset=8, block=block))


def test_library_that_only_used_a_freed_object_is_not_told_of_it():
    use = stack(native("PyArray_FromAny", NUMPY))
    dump = hunted("use-after-free", *use, freed=stack("put"), block={"python_type": "list"})
    assert Scene(dump).words.report_to == "cache"


def test_code_that_a_garbage_collection_interrupted_is_not_named_as_the_release():
    collection = [native(name, LIBPYTHON) for name in ("list_dealloc", "gc_collect_main", "PyList_New")]
    dump = hunted("use-after-free", *stack("peek"), freed=stack(*collection, "bystander", line=3))
    assert summary(dump).endswith("It was freed during a garbage collection in step, at train.py:3.")


def test_nameless_functions_and_binding_templates_give_way():
    template = "pybind11::cpp_function::dispatcher(_object*)"
    dump = hunted("use-after-free", *stack(native(None, CACHE), "search", template), freed=stack(template))
    assert ", in search (cache 2.0), called" in summary(dump)
    assert summary(dump).endswith("It was freed by cache 2.0, called from train.py:5.")


def test_view_that_is_larger_than_its_block_is_named_as_the_cause():
    frame = python("step", locals=[array("base", BLOCK, 8), array("window", BLOCK, 20)])
    assert summary(hunted("overflow", native("sum", NUMPY), frame)).endswith(
        "The shape and strides of the array `window` (float64, shape (20,)) reach outside it."
    )


@pytest.mark.parametrize(("found_at", "when"), [("free", "the block was freed"), ("exit", "the process ended")])
def test_damage_blames_nothing_on_the_stack_that_found_it(found_at, when):
    frames = stack("bystander", line=77)
    dump = hunted("damage", *frames, allocated=stack("make"), freed=frames, size=13, block={"found_at": found_at})
    dump.python.state = "finalizing"
    assert f"found only when {when}, so the writer is unknown." in summary(dump)
    assert [finding.id for finding in dump.findings] == ["buffer-overflow"]
    assert "bystander" not in said(dump, "buffer-overflow")
    assert Scene(dump).words.report_to == ""


def test_double_free_outranks_the_abort_and_names_both_releases():
    dump = hunted("double-free", *stack("close", line=9), allocated=stack("make"), freed=stack("flush", line=7))
    assert summary(dump).startswith("Second free of a 64-byte block, in close (cache 2.0), called from train.py:9.")
    assert summary(dump).endswith("It was first freed by flush (cache 2.0), called from train.py:7.")
    assert stated(dump) == ["double-free"]


def test_far_access_that_no_register_ties_to_the_block_is_only_likely():
    [finding] = diagnosed(hunted("overflow", *stack("peek"), offset=3000)).findings
    assert finding.confidence == "likely"
    assert "nearest to a bad address" in finding.evidence[1]


def test_error_of_a_later_release_gets_the_ordinary_findings():
    assert stated(diagnosed(hunted("mismatched-delete", *stack("peek")))) == ["unmapped-address"]
