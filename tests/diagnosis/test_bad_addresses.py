"""null-dereference, unmapped-address, read-only-memory, protected-memory, misaligned-access and wild-jump."""

import subprocess

import pytest

from segvcatch.format.model import Memory
from support import made_up
from support.diagnosing import diagnosed, explain_in, library_from, said, stated, x86_only


def test_null_write_names_the_library_and_the_users_line(explain):
    dump = explain("lib.write_null()")
    assert stated(dump) == ["null-dereference"]
    assert dump.findings[0].summary.startswith("Null pointer write in ")
    assert all(part in dump.findings[0].summary for part in ("libmishaps.so", "job.py:3"))
    assert "store_to" in said(dump, "null-dereference")


def test_field_of_a_null_object_is_a_null_read(explain):
    dump = explain("lib.load_from(c_void_p(24))")
    assert "Null pointer read" in dump.findings[0].summary
    assert "24 bytes from a null pointer" in said(dump, "null-dereference")


def test_distant_element_of_a_null_array_is_known_by_its_base_register(explain):
    assert stated(explain("lib.load_element(None, c_long(20_000))")) == ["null-dereference"]


def test_low_address_with_no_null_register_is_not_null(explain):
    assert stated(explain("lib.load_from(c_void_p(160_000))")) == ["unmapped-address"]


def test_null_given_to_libc_is_blamed_on_its_caller(explain):
    assert "libmishaps.so" in explain("lib.measure(None)").findings[0].summary


def test_null_given_to_libc_through_ctypes_is_not_blamed_on_python(explain):
    finding = explain("ctypes.CDLL(None).strlen(None)").findings[0]
    assert "libc.so" in finding.summary
    assert "whoever wrote that ctypes or cffi call" in finding.advice


def test_the_users_line_is_named_rather_than_a_packages(explain):
    dump = explain("import functools, heapq\nheapq.nsmallest(2, [1, 2, 3], key=lib.write_null)")
    assert dump.findings[0].summary.endswith("called from job.py:4.")


def test_stripped_library_gets_the_same_finding(tmp_path, library):
    subprocess.run(["strip", "-o", tmp_path / "libbare.so", library], check=True)
    dump = explain_in(tmp_path, tmp_path / "libbare.so", "lib.write_null()")
    assert dump.findings[0].summary.startswith("Null pointer write in ")
    assert "libbare.so" in dump.findings[0].summary


@x86_only
def test_non_canonical_address_is_not_null_and_is_recovered(explain):
    dump = explain("lib.load_element(c_void_p(0x6867666564636261), c_long(1))")
    assert dump.crash_info.address == 0
    assert stated(dump) == ["unmapped-address"]
    assert "uses 0x6867666564636269, and no address has such upper bits" in said(dump, "unmapped-address")
    assert "the pointer's bytes are text" in said(dump, "unmapped-address")


@x86_only
def test_misaligned_vector_is_not_null(explain):
    dump = explain("data = mmap.mmap(-1, 4096); lib.load_aligned(ctypes.byref(ctypes.c_char.from_buffer(data, 4)))")
    assert stated(dump) == ["misaligned-access"]
    assert "needs a multiple of 16" in said(dump, "misaligned-access")


def test_unmapped_address_does_not_name_its_innocent_neighbour(explain):
    dump = explain("""
        with open("table.bin", "w+b") as file:
            file.truncate(2 * mmap.PAGESIZE)
            table = mmap.mmap(file.fileno(), 0)
        second = ctypes.addressof(ctypes.c_char.from_buffer(table, mmap.PAGESIZE))
        ctypes.CDLL(None).munmap(c_void_p(second), c_size_t(mmap.PAGESIZE))
        lib.load_from(c_void_p(second + 16))
    """)
    assert stated(dump) == ["unmapped-address"]
    assert "just past the end of mapped memory" in dump.findings[0].summary
    assert "table.bin" not in said(dump, "unmapped-address")


def test_pointer_that_ctypes_cut_to_an_int_is_recognized(explain):
    dump = explain("lib.load_from(lib.allocate_high())")
    assert stated(dump) == ["truncated-pointer", "unmapped-address"]
    assert "restype" in dump.findings[0].summary


@pytest.mark.parametrize(("address", "mapped_bytes"), [(0x12345678, 1 << 30), (160_000, 1 << 20)])
def test_stray_number_that_matches_a_mapping_by_chance_is_no_cut_pointer(address, mapped_bytes):
    bridge = made_up.module(f"{made_up.STDLIB}/lib-dynload/_ctypes.cpython-311-x86_64-linux-gnu.so")
    mappings = [made_up.mapping(0x7F0000000000, mapped_bytes)]
    dump = made_up.dump(made_up.native("string_at", bridge), address=address, memory_map=mappings)
    assert stated(diagnosed(dump)) == ["unmapped-address"]


@x86_only
@pytest.mark.parametrize("pointer", [-1, 7])
def test_pointer_that_is_a_small_number_is_not_null(explain, tmp_path, pointer):
    path = library_from("long second(long* volatile pair) { return pair[1]; }", tmp_path / "libpair.so", "-O2")
    dump = explain(f"ctypes.CDLL({str(path)!r}).second(c_long({pointer}))")
    assert stated(dump) == ["unmapped-address"]
    assert f"the pointer is the number {pointer}" in dump.findings[0].summary


def test_write_to_a_read_only_file_names_it(explain):
    dump = explain("""
        with open("weights.bin", "w+b") as file:
            file.truncate(4096)
            weights = mmap.mmap(file.fileno(), 0)
        start = c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(weights)))
        ctypes.CDLL(None).mprotect(start, c_size_t(4096), mmap.PROT_READ)
        lib.store_to(start)
    """)
    assert stated(dump) == ["read-only-memory"]
    assert "weights.bin" in dump.findings[0].summary


def test_write_to_a_literal_names_the_library(explain):
    dump = explain("lib.edit_literal()")
    assert "read-only mapping of libmishaps.so" in dump.findings[0].summary
    assert "string literal" in dump.findings[0].advice


def test_write_to_a_guard_page_is_neither_read_only_nor_unmapped(explain):
    dump = explain("""
        page = mmap.mmap(-1, 4096)
        start = c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
        ctypes.CDLL(None).mprotect(start, c_size_t(4096), 0)
        lib.store_to(start)
    """)
    assert stated(dump) == ["protected-memory"]


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("c_void_p(0x7e5700001000)", "the bad pointer 0x7e5700001000"),
        ("None", "a null pointer"),
        ("ctypes.create_string_buffer(64)", "which is not executable"),
        pytest.param("c_void_p(0xdeadbeefdeadbeef)", "the bad pointer 0xdeadbeefdeadbeef", marks=x86_only),
    ],
)
def test_call_through_a_bad_pointer_gives_its_value_and_the_caller(explain, target, words):
    dump = explain(f"lib.invoke({target})")
    assert stated(dump) == ["wild-jump"]
    assert words in said(dump, "wild-jump")
    assert "The caller is invoke (libmishaps.so" in said(dump, "wild-jump")


@x86_only
def test_fault_in_generated_code_is_no_wild_jump(explain):
    dump = explain("""
        code = mmap.mmap(-1, 4096, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
        code.write(bytes.fromhex("31c9 488b01"))  # xor ecx, ecx; mov rax, [rcx]
        lib.invoke(ctypes.byref(ctypes.c_char.from_buffer(code)))
    """)
    assert stated(dump) == ["null-dereference"]
    assert "in generated code" in dump.findings[0].summary


def on_arm(*frames, **fields):
    dump = made_up.dump(*frames, **fields)
    dump.system_info.cpu_arch = "arm64"
    return dump


def test_arm_reports_a_jump_to_an_odd_address_as_an_alignment_fault():
    frames = made_up.native(None, None, at=0x1233), made_up.native("dispatch", trust="return_address")
    dump = on_arm(*frames, type="SIGBUS / BUS_ADRALN", address=0x1233, access=None)
    assert stated(diagnosed(dump)) == ["wild-jump"]


@pytest.mark.parametrize(
    ("base", "index", "finding"), [(0, 0x8000, "null-dereference"), (0x40000, 0, "unmapped-address")]
)
def test_arm_null_array_is_known_by_its_base_register(base, index, finding):
    frame = made_up.native("gather", registers={"x1": base, "x2": index})
    code = Memory(frame.offset, bytes.fromhex("207862f8"))  # ldr x0, [x1, x2, lsl #3]
    assert stated(diagnosed(on_arm(frame, address=0x40000, crash={"code": code}))) == [finding]


def test_null_that_one_library_hands_to_another_names_both(explain, tmp_path):
    engine = library_from("int count_rows(int* table) { return table[4]; }", tmp_path / "libengine.so")
    source = "int count_rows(int*); int execute(void) { return count_rows(0) + 1; }"
    binding = library_from(source, tmp_path / "libbinding.so")
    dump = explain(f"ctypes.CDLL({str(engine)!r}, ctypes.RTLD_GLOBAL); ctypes.CDLL({str(binding)!r}).execute()")
    assert dump.findings[0].summary.startswith("A null pointer was passed to count_rows in execute")
