"""What the call or operator in progress was given, on every Python."""

import pytest

from support.crashing import crashing_thread
from support.native import IS_FREE_THREADED, python_frames

# Each special method of a Trap faults in native code, with no Python frame in between.
TRAP = """
    fault = lib.fault
    class Anything:
        from_param = staticmethod(lambda value: 0)
    def taking(count):
        function = lib["fault"]
        function.argtypes = [Anything] * count
        return function
    one, two, three = taking(1), taking(2), taking(3)
    class Trap:
        __neg__ = __bool__ = __iter__ = fault
        __add__ = __iadd__ = __matmul__ = __lt__ = __getitem__ = __delitem__ = __contains__ = one
        __setitem__ = two
        lazy = property(one, two)
    class Holder:
        def __init__(self):
            self.trap, self.rows, self.table = Trap(), [b"a", b"bc"], {"image": [1, 2, 3]}
    everywhere = {1, 2}
"""
LOCALS = "self, trap, text, data, n = Holder(), Trap(), 'abc', b'abcd', 1"
TRAP_, TEXT, DATA, N = "trap: Trap", "text: str", "data: bytes 4", "n: int"
HELD = "self.trap: Trap"
CASES = {
    "locals": ("two(text, data)", [TEXT, DATA]),
    "temporaries": ("three(data * 2, [n], 1.5)", ["bytes 8", "list 1", "float"]),
    "attribute_and_global": ("two(self.rows, everywhere)", ["self.rows: list 2", "everywhere: set 2"]),
    "subscripts": (
        "three(self.rows[n], self.rows[0], self.table['image'])",
        ["self.rows[n]: bytes 2", "self.rows[0]: bytes 1", "self.table['image']: list 3"],
    ),
    "nested_call": ("three(text, bytes(len(data) + 1), data)", [TEXT, "bytes 5", DATA]),
    "inner_call": ("print(text, n, one(data))", [DATA]),
    "conditional": ("three(text, data if n else self.rows, n)", [TEXT, "bytes 4", N]),
    "either": ("two(data or self.rows, text)", ["bytes 4", TEXT]),
    "attribute_of_a_conditional": ("one((self if n else trap).rows)", ["list 2"]),
    "rebound": ("two(data, data := [])", ["bytes 4", "list 0"]),
    "comprehension_argument": ("three(text, [row for row in self.rows if row], data)", [TEXT, "list 2", DATA]),
    "inside_a_comprehension": ("[two(row, text) for row in self.rows]", ["row: bytes 1", TEXT]),
    "keywords": ("sorted(self.rows, key=one)", ["self.rows: list 2", "one: ctypes._FuncPtr"]),
    "method": ("rows = [trap]; rows.sort(key=one)", ["rows: list 0", "one: ctypes._FuncPtr"]),
    "method_of_an_attribute": ("self.rows.extend(trap)", ["self.rows: list 2", TRAP_]),
    "stored_method": ("self.add = [].extend; self.add(trap)", ["list 0", TRAP_]),
    "unpacked": ("pair = (text, data); two(*pair)", ["pair[0]: str", "pair[1]: bytes 4"]),
    "unpacked_among_others": ("three(n, *self.rows)", ["int", "bytes 1", "bytes 2"]),
    "unpacked_keywords": ("sorted(*[data], *[], **{'key': one})", ["bytes 4", "ctypes._FuncPtr"]),
    "operator": ("self.trap @ (data + data)", [HELD, "bytes 8"]),
    "unary": ("-trap", [TRAP_]),
    "comparison": ("if trap < n: pass", [TRAP_, N]),
    "membership": ("text in trap", [TEXT, TRAP_]),
    "in_place": ("trap += data", [TRAP_, DATA]),
    "in_place_on_an_attribute": ("self.trap += data", [HELD, DATA]),
    "in_place_on_an_item": ("traps = [0, trap]; traps[n] += data", ["traps[n]: Trap", DATA]),
    "get_item": ("self.trap[n, text]", [HELD, "tuple 2"]),
    "set_item": ("trap[n] = data", [TRAP_, N, DATA]),
    "delete_item": ("del trap[text]", [TRAP_, TEXT]),
    "get_property": ("self.trap.lazy", [HELD]),
    "set_property": ("trap.lazy = data", [TRAP_, DATA]),
    "loops_and_with": ("for i in [1]:\n  with open(os.devnull):\n    for j in [2]: two(i, j)", ["i: int", "j: int"]),
    "handler": ("try: 1 / 0\nexcept ArithmeticError as error: one(error)", ["error: ZeroDivisionError"]),
    "after_a_handler": ("try: return 1 / 0\nexcept ArithmeticError: pass\ntwo(text, data)", [TEXT, DATA]),
    "finally": ("try: 1 / 0\nfinally: two(text, data)", [TEXT, DATA]),
    "generator": ("def rows(a):\n  yield 1\n  two(a, (yield))\nlist(rows(data))", ["a: bytes 4", "NoneType"]),
    "coroutine": (
        "async def get(): return b'12'\nasync def run(): two(text, await get())\nrun().send(None)",
        [TEXT, "bytes 2"],
    ),
    "long_function": (
        "".join(f"if n: v{i} = [{i}.5]\n" for i in range(300)) + "two(v299, self.rows)",
        ["v299: list 1", "self.rows: list 2"],
    ),
    "many_arguments": ("taking(300)(*[0] * 0, " + "n, " * 300 + ")", ["int"] * 24),
    "specialized": ("for item in [[]] * 5000 + [trap]: n = tuple(item)", ["item: Trap"]),
    "specialized_method": (
        "rows = []\nfor item in [[]] * 5000 + [trap]: rows.extend(item)",
        ["rows: list 0", "item: Trap"],
    ),
    "profiled": ("import cProfile; cProfile.Profile().enable(); two(text, data)", [TEXT, DATA]),
    "module": ("exec('size = [1]\\ntwo(size, everywhere)', {**globals()})", ["size: list 1", "everywhere: set 2"]),
}


def described(thread):
    def describe(operand):
        kind = operand["type"].replace("ctypes.CDLL.__init__.<locals>.", "ctypes.")
        return f"{operand['name']}: {kind} {operand.get('length', '')}".strip(": ")

    return [describe(operand) for operand in python_frames(thread)[0].get("operands", [])]


@pytest.mark.parametrize("case", CASES)
def test_operands_are_named_as_the_source_spells_them_or_not_at_all(die, case):
    source, expected = CASES[case]
    # Python 3.12 copies a function's short ending into each branch, and the branch would then be known.
    assert described(crashing_thread(die(LOCALS, source, "print(n)", before=TRAP).raw)) == expected


def test_a_list_that_was_unpacked_and_released_is_not_read(die):
    """Before 3.14 its slot still points to it during the call."""
    crash = die(LOCALS, "two(*[row * 3 for row in self.rows])", before=TRAP)
    assert described(crashing_thread(crash.raw)) in ([], ["bytes 3", "bytes 6"])


@pytest.mark.parametrize(
    "source",
    [
        "isinstance([Doomed()], (int, str))",
        "(lambda *values: None)([1], [2], Doomed())",
        "Doomed().size",
        "[Doomed()] * 0",
        "[Doomed()] == rows",
        "type('Rows', (), {'__getitem__': lambda self, key: 0})()[Doomed()]",
    ],
    ids=["native_call", "python_call", "attribute", "operator", "comparison", "python_subscript"],
)
def test_an_operation_that_is_releasing_its_inputs_shows_no_leftovers(die, source):
    """A weak reference's callback runs once the object is dead."""
    doomed = """
        import weakref
        class Doomed:
            def __init__(self):
                self.size = len
                sys.reference = weakref.ref(self, one)
    """
    crash = die("rows = []", doomed, source, before=TRAP)
    assert described(crashing_thread(crash.raw)) in ([], ["rows: list 0"])


def test_threads_that_wait_for_the_gil_show_no_leftovers(die):
    """Each is stopped after some call or operator, whose result has replaced an input."""
    crash = die("""
        def pick(data, table):
            while True:
                table.get(data + data, len)
                max(data * 2, data * 3)
                [data] + [data]
        for _ in range(12):
            threading.Thread(target=pick, args=(b"abcd", {}), daemon=True).start()
        time.sleep(0.05)
        ctypes.PyDLL(lib._name).fault()
    """)
    possible = [
        [],
        ["data: bytes 4", "data: bytes 4"],
        ["data: bytes 4", "int"],
        ["table: dict 0"],
        ["table: dict 0", "bytes 8", "len: builtin_function_or_method"],
        ["bytes 8", "bytes 12"],
        ["list 1", "list 1"],
    ]
    if IS_FREE_THREADED:  # a thread stops anywhere, also when it has released its last inputs and not yet its first
        possible += [inputs[:count] for inputs in possible for count in range(len(inputs))]
    waiting = [thread for thread in crash.raw["threads"][1:] if python_frames(thread)]
    assert len(waiting) == 12
    assert [found for found in map(described, waiting) if found not in possible] == []


def test_other_threads_show_their_locals_and_the_calls_that_they_wait_in(die):
    crash = die("""
        def nap(seconds): time.sleep(seconds)
        def wait(lock): lock.acquire()
        def idle(rows): lib.idle(len(rows), b"123")
        lock = threading.Lock()
        lock.acquire()
        for target, argument in (nap, 60), (wait, lock), (idle, [1, 2]):
            threading.Thread(target=target, args=[argument], name=target.__name__).start()
        lib.wait_for_threads(1)
        for thread in threading.enumerate()[1:]:
            while not open(f"/proc/self/task/{thread.native_id}/stat").read().rpartition(") ")[2].startswith("S"):
                time.sleep(0.01)
        time.sleep(0.1)
        lib.fault()
    """)
    threads = {thread["thread_name"]: thread for thread in crash.raw["threads"]}
    assert described(threads["nap"]) == ["seconds: int"]
    assert described(threads["wait"]) == ["lock: _thread.lock"]
    assert described(threads["idle"]) == ["int", "bytes 3"]
    [shared] = python_frames(threads["wait"])[0]["locals"]
    ours = {local["name"]: local["address"] for local in python_frames(threads["MainThread"])[0]["locals"]}
    assert (shared["name"], shared["address"]) == ("lock", ours["lock"])


@pytest.mark.needs_kernel  # qemu-user has a thread of its own, with no Python frames
def test_idle_threads_do_not_use_up_the_room_of_one_in_the_crashing_library(die):
    crash = die("""
        exec("def wait(event):\\n " + "".join(f"variable_{i} = " for i in range(47)) + "0\\n event.wait()", globals())
        for _ in range(150):
            threading.Thread(target=wait, args=[threading.Event()]).start()
        threading.Thread(target=lambda rows: lib.idle(), args=[[]], name="last").start()
        lib.wait_for_threads(1)
        lib.fault()
    """)
    threads = crash.raw["threads"]
    assert all(python_frames(thread) for thread in threads)
    assert 0 < sum("locals" not in python_frames(thread)[0] for thread in threads) < 150
    last = next(thread for thread in threads if thread["thread_name"] == "last")
    assert python_frames(last)[0]["locals"][0]["name"] == "rows"
    assert "locals" in [error["stage"] for error in crash.raw["soft_errors"]]


@pytest.mark.parametrize(
    ("call", "value"),
    [
        ("one(word.upper())", "'OPEN-SESAME'"),
        ("one(password.upper())", "***"),
        ("one({'api_key': word}['api_key'])", "***"),
        ("functools.partial(one, 0)(password=word)", "***"),
        ("functools.partial(one, 0)(**options)", "***"),
    ],
)
def test_an_operand_is_masked_where_its_call_mentions_a_secret(die, call, value):
    source = "import functools; word = password = 'open-sesame'; options = {'token': word}"
    crash = die(source, call, before=TRAP, env={"SEGVCATCH_LOCALS": "values"})
    assert python_frames(crashing_thread(crash.raw))[0]["operands"][-1]["value"] == value


def test_none_records_no_operands(die):
    crash = die(LOCALS, "two(text, data)", before=TRAP, env={"SEGVCATCH_LOCALS": "none"})
    assert described(crashing_thread(crash.raw)) == []
