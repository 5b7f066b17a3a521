"""The typed form of a dump. docs/dump-format.md describes the same fields as JSON.

Every field has a default, because a capture keeps what it can and a file may be cut off. The annotations are
read at run time by the codec, so they use the spellings that Python 3.9 can evaluate.

A field may leave the machine only if its default is wrapped in `sent`, which also says how it is masked.
"""

from bisect import bisect_right
from functools import cached_property
from itertools import takewhile
from typing import ClassVar, Literal, NewType, Optional, Union

from segvcatch.format.base import Record, Send, record, sent
from segvcatch.format.call_file import SAVED
from segvcatch.format.collectives import Distributed
from segvcatch.format.filesystems import Descriptors, Filesystem
from segvcatch.format.position import Position
from segvcatch.format.samples import Samples

FORMAT_VERSION = 1

Address = NewType("Address", int)  # "0x…" in JSON
Scalar = Union[str, int, float, bool, None]
Confidence = Literal["certain", "likely", "hint"]
NULL = Address(0)


@record
class Memory(Record):
    """Raw bytes of the process, base64 in JSON."""

    ALWAYS = ("address", "data")
    address: Address = sent(NULL)
    data: bytes = sent(b"")


@record
class Buffer(Record):
    """Where an array's elements lie, by the array's own account."""

    ALWAYS = ("address", "start", "end")
    address: Address = sent(NULL)  # of the first element
    start: Address = sent(NULL)  # the range that its shape and strides reach
    end: Address = sent(NULL)
    item_size: Optional[int] = sent(None)
    storage_bytes: Optional[int] = sent(None)  # what a tensor's storage holds, which is 0 once that is released


@record
class Elements(Record):
    """A summary of an array's numbers. The numbers themselves are never kept."""

    ALWAYS = ("read",)
    read: int = sent(0)  # how many the summary covers, which for a large array is not all
    nan: int = sent(0)
    infinite: int = sent(0)
    minimum: Optional[int] = sent(None)  # only of integers
    maximum: Optional[int] = sent(None)


@record
class Local(Record):
    """A variable of a Python frame, an operand of its call, or an argument of a native function."""

    ALWAYS = ("name", "type")
    name: str = sent("", Send.TEXT)
    type: Optional[str] = sent(None)  # None if the object could not be read
    argument: bool = sent(False)
    # As Python would print it, cut short; only with SEGVCATCH_LOCALS=values.
    value: Optional[str] = sent(None, Send.LOCAL_VALUE)
    freed: bool = sent(False)  # the object's header is not that of a live object
    length: Optional[int] = sent(None)  # of bytes, a list, a dict and the like
    shape: Optional[list[int]] = sent(None)  # of an array or tensor
    dtype: Optional[str] = sent(None)
    device: Optional[str] = sent(None)  # "cpu", "cuda:0"
    buffer: Optional[Buffer] = sent(None)
    elements: Optional[Elements] = sent(None)  # only in a crash, on the threads that may have caused it
    # Of an int or a float that is "nan", "infinite", "negative", "zero" or "huge" (2**31 or more).
    number: Optional[str] = sent(None)
    address: Optional[Address] = sent(None)  # of a Python object, which tells whether two threads hold the same one


@record
class Inline(Record):
    """A call that the compiler merged into a native frame."""

    ALWAYS = ("function", "file", "line")
    function: Optional[str] = sent(None)
    file: Optional[str] = sent(None)
    line: Optional[int] = sent(None)
    source_line: Optional[str] = sent(None, Send.SOURCE)
    locals: list[Local] = sent(list)  # its arguments


@record
class Frame(Record):
    """A native or a Python call."""

    ALWAYS = ("language", "function", "file", "line")
    ALWAYS_IF_NATIVE: ClassVar[tuple[str, ...]] = ("offset", "module", "module_offset", "trust", "inlines")
    language: Literal["native", "python"] = sent("native")
    function: Optional[str] = sent(None)
    file: Optional[str] = sent(None)
    line: Optional[int] = sent(None)
    source_line: Optional[str] = sent(None, Send.SOURCE)
    omitted_after: int = sent(0)  # frames of this language left out between this one and the next of its language

    offset: Optional[Address] = sent(None)  # the PC if trust is "context", else a return address
    module: Optional[str] = sent(None)
    module_offset: Optional[Address] = sent(None)  # from the module's base_addr
    # How the frame was found: "context" (registers), "cfi" (unwind table), "return_address" (left by the call
    # that jumped astray), "frame_pointer" or "scan". The last two are guesses.
    trust: Optional[str] = sent(None)
    stack_pointer: Optional[Address] = sent(None)
    registers: dict[str, Address] = sent(dict)
    inlines: list[Inline] = sent(list)
    symbol: Optional[str] = sent(None)  # the name before demangling
    symbol_source: Optional[str] = sent(None)  # "memory", "jit" or "perf_map" where the capture itself found `symbol`
    function_offset: Optional[Address] = sent(None)
    name_doubt: Optional[str] = sent(None)  # why `function` may be wrong

    qualified_name: Optional[str] = sent(None)
    first_line: Optional[int] = sent(None)  # where the Python code object starts
    anchor: Optional[Address] = sent(None)  # a stack address within the native frame that runs this Python frame
    names: list[str] = sent(list, Send.TEXT)  # in a core: some that the line's code uses, by which it is recognized
    locals: list[Local] = sent(list)  # of a native frame: its arguments
    # What the call or operator in progress was given, in order. Each is named as the source spells it, or not at all.
    operands: list[Local] = sent(list)

    @property
    def is_native(self) -> bool:
        return self.language == "native"

    @property
    def is_guess(self) -> bool:
        return self.trust in ("frame_pointer", "scan")

    @property
    def instruction(self) -> Optional[int]:
        """An address within the instruction that was running: a return address lies just past its call."""
        if self.offset is None:
            return None
        return self.offset if self.trust == "context" else self.offset - 1


@record
class Wait(Record):
    """The system call that a thread is blocked in."""

    system_call: str = sent("")  # "futex", "read", "wait4", …; the number where the name is not known
    has_timeout: bool = sent(False)
    address: Optional[Address] = sent(None)  # of a futex
    files: list[str] = sent(list, Send.TEXT)  # behind its descriptors, as /proc spells them: a path, "pipe:[7]"
    peer: Optional[str] = sent(None, Send.TEXT)  # a socket's other end
    owner_thread: Optional[int] = sent(None)  # that holds the lock, or that is being joined
    owner_process: Optional[int] = sent(None)  # that holds the lock, or that is being waited for
    owner_is_gone: bool = sent(False)  # the lock names a thread that has ended, or that stayed in a fork's parent
    locks_stream: bool = sent(False)  # the lock is that of one of Python's buffered files


@record
class SharedObject(Record):
    """A Python object by which threads or tasks depend on each other."""

    ALWAYS = ("kind", "address")
    # "lock", "queue", "event", "condition", "semaphore", "barrier", "future", "task", "thread", "process", or "tasks"
    # for a TaskGroup and the like
    kind: str = sent("")
    address: Address = sent(NULL)  # of a lock of multiprocessing that is held, its semaphore's
    method: Optional[str] = sent(None)  # of the standard library, that the code calls on it: "get", "put", "set", …
    id: Optional[int] = sent(None)  # of the thread or the process


@record
class PolledFile(Record):
    """The file that a loop asks for, or tries to lock, between its sleeps. The recorder adds all but the path."""

    ALWAYS = ("path",)
    path: str = sent("", Send.TEXT)
    exists: Optional[bool] = sent(None)
    age_seconds: Optional[int] = sent(None)  # since it was last changed
    is_locked: bool = sent(False)
    holder: Optional[int] = sent(None)  # the process of this host that has locked it, or else that has it open


@record
class Thread(Record):
    """A thread and its frames, innermost first."""

    ALWAYS = ("thread_id", "thread_name", "frames")
    thread_id: int = sent(0)
    thread_name: Optional[str] = sent(None, Send.TEXT)  # Python's name for it, else the kernel's
    kernel_name: Optional[str] = sent(None, Send.TEXT)
    holds_gil: bool = sent(False)
    # Where the registers came from: "crash", "itself", "ptrace", "signal", "core", "none", or "proc",
    # which gives only the PC and the stack pointer.
    stopped_by: Optional[str] = sent(None)
    unwound: bool = sent(False)  # the native frames reach the thread's start
    stack_start: Optional[Address] = sent(None)  # the stack's mapping, lowest address first
    stack_end: Optional[Address] = sent(None)
    stack_memory: Optional[Memory] = sent(None, Send.MEMORY)
    context: dict[str, Scalar] = sent(dict, Send.CONTEXT)
    running: bool = sent(False)  # it was computing, and not blocked in the kernel
    wait: Optional[Wait] = sent(None)
    sample_index: Optional[str] = sent(None, Send.TEXT)  # that a DataLoader is fetching, as Python would print it
    # The next five are recorded only where the process may be stalled: at a hang, a snapshot or a signal.
    awaits: list[SharedObject] = sent(list)
    holds: list[SharedObject] = sent(list)  # the locks whose `with` it is in, and the future that it works for
    uses: list[SharedObject] = sent(list)  # what the code of its frames refers to
    polled_file: Optional[PolledFile] = sent(None)
    joined_at_exit: bool = sent(False)  # it is no daemon
    frames: list[Frame] = sent(list)

    @property
    def runs_python(self) -> bool:
        return any(not frame.is_native for frame in self.frames)

    @property
    def native_top(self) -> list[Frame]:
        """The native frames inside the innermost Python frame, guesses included."""
        return list(takewhile(lambda frame: frame.is_native, self.frames))


@record
class Task(Record):
    """A suspended task of asyncio. JSON lists it after the threads, so that any reader of stacks finds it."""

    ALWAYS = ("thread_id", "thread_name", "task_address", "frames")
    thread_id: int = sent(0)  # always 0, since it is on no thread's stack
    thread_name: Optional[str] = sent(None, Send.TEXT)  # the task's
    task_address: Address = sent(NULL)
    loop_thread: Optional[int] = sent(None)  # that runs its event loop
    omitted_alike: int = sent(0)  # how many more have the same stack, and are not listed
    wait: Optional[Wait] = sent(None)  # only the file and the peer of the stream that it waits on
    awaits: list[SharedObject] = sent(list)
    holds: list[SharedObject] = sent(list)  # also what its end helps to complete, such as the future of a `gather`
    uses: list[SharedObject] = sent(list)
    frames: list[Frame] = sent(list)


@record
class OtherProcess(Record):
    """A process that this one's waits lead to, as /proc showed it to the recorder."""

    ALWAYS = ("pid",)
    pid: int = sent(0)
    parent_pid: Optional[int] = sent(None)
    name: Optional[str] = sent(None, Send.TEXT)  # the kernel's
    state: str = sent("")  # as in /proc/PID/stat: "R", "S", "D", "T" or "Z"
    wait: Optional[Wait] = sent(None)


@record
class PipeEnd(Record):
    """A descriptor of a pipe."""

    ALWAYS = ("pid", "descriptor")
    pid: int = sent(0)
    descriptor: int = sent(0)
    writes: bool = sent(False)


@record
class Pipe(Record):
    """A pipe that is waited on, with its ends among the process's family."""

    ALWAYS = ("name", "ends")
    name: str = sent("")  # "pipe:[7]"
    ends: list[PipeEnd] = sent(list)


@record
class Package(Record):
    """What installed a module."""

    ALWAYS = ("name", "version", "kind")
    name: str = sent("")
    version: Optional[str] = sent(None)
    kind: Optional[str] = sent(None)  # "wheel", "conda", "deb", "rpm", or "python" for the interpreter's own files
    url: Optional[str] = sent(None)  # where the project takes bug reports


@record
class BuiltIn(Record):
    """A library that was linked into a module statically."""

    name: str = sent("")
    exported: bool = sent(False)  # the module exports its symbols, so the loader can mix them with another copy's


@record
class Module(Record):
    """The executable or a shared library."""

    ALWAYS = ("base_addr", "end_addr", "filename", "path", "code_id", "debug_id", "load_bias", "package")
    base_addr: Address = sent(NULL)
    end_addr: Address = sent(NULL)
    filename: str = sent("")
    path: str = sent("")
    code_id: Optional[str] = sent(None)  # the build id
    debug_id: Optional[str] = sent(None)
    load_bias: Address = sent(NULL)
    package: Optional[Package] = sent(None)
    content_id: Optional[str] = sent(None)  # stands in for a missing build id; docs/dump-format.md has the recipe
    soname: Optional[str] = sent(None)
    load_order: Optional[int] = sent(None)
    file_size: Optional[int] = sent(None)
    file_time: Optional[str] = sent(None)
    # How the file differed at the crash from what was loaded: "deleted", "replaced" (another file has its path)
    # or "overwritten" (changed in place, so that even the identity above may be the new file's).
    file_change: Optional[str] = sent(None)
    symbols: Optional[str] = sent(None)  # the best that was found: "lines", "names", "exports" or "none"
    symbols_advice: Optional[str] = sent(None)  # what is missing and how to get it
    # These three are read from the file only where they may bear on the crash.
    built_in: list[BuiltIn] = sent(list)
    interposed: list[str] = sent(list)  # its functions whose calls on the crashing stack went to another module
    numpy_abi: Optional[int] = sent(None)  # the latest major version of NumPy whose C API it knows where to find


@record
class Mapping(Record):
    """A range of the memory map."""

    ALWAYS = ("start", "end", "permissions")
    start: Address = sent(NULL)
    end: Address = sent(NULL)
    permissions: str = sent("")  # as in /proc/PID/maps: "r-xp"
    offset: Address = sent(NULL)
    path: Optional[str] = sent(None)  # left out where the mapping is of a module's file
    deleted: bool = sent(False)


@record
class Sender(Record):
    """The process that sent a signal."""

    ALWAYS = ("pid", "uid")
    pid: int = sent(0)
    uid: int = sent(0)
    name: Optional[str] = sent(None)


@record
class CxxException(Record):
    """The C++ exception that the crashing thread was handling, which std::terminate counts as doing."""

    symbol: Optional[str] = sent(None)  # the type's mangled name, without a prefix: "St13runtime_error"
    type: Optional[str] = sent(None)
    message: Optional[str] = sent(None, Send.TEXT)
    message_is_guess: bool = sent(False)  # the type's layout is unknown, and this is the first text that it points to


@record
class FaultFile(Record):
    """The file behind the faulting address, as it was at the crash."""

    path: str = sent("")
    offset: int = sent(0)
    size: Optional[int] = sent(None)
    deleted: bool = sent(False)
    filesystem_bytes: Optional[int] = sent(None)
    filesystem_free_bytes: Optional[int] = sent(None)


@record
class Pointee(Record):
    """What a register of the faulting frame points to."""

    register: str = sent("")
    memory: Optional[Memory] = sent(None, Send.MEMORY)
    python_type: Optional[str] = sent(None)  # set if the second word points to a Python type
    reference_count: Optional[int] = sent(None)  # the first word, where python_type is set


@record
class PythonException(Record):
    """An exception that nothing caught, or that a thread is handling, or the cause of one."""

    ALWAYS = ("type", "message", "frames")
    type: str = sent("")  # "ValueError", "torch.distributed.DistBackendError"
    message: str = sent("", Send.TEXT)
    # "uncaught", "handled", "raised" (native code had set it, and not yet returned) or "caught" (its handler is over);
    # or how it is linked to the one before it in the list: "cause", "context" or "member"
    relation: str = sent("")
    thread_id: Optional[int] = sent(None)
    frames: list[Frame] = sent(list)  # its traceback, innermost first

    @property
    def starts_chain(self) -> bool:
        return self.relation not in ("cause", "context", "member")


@record
class Death(Record):
    """A thread, a task or a pool's future that an exception ended while the process went on."""

    ALWAYS = ("kind", "exception")
    kind: str = sent("")  # "thread", "task", "future", or "item" for one that a multiprocessing.Queue dropped
    name: Optional[str] = sent(None, Send.TEXT)
    age_ms: Optional[int] = sent(None)  # unknown for one that was only found in a variable
    exception: PythonException = sent(PythonException)
    uses: list[SharedObject] = sent(list)  # what the code of its traceback referred to


@record
class Event(Record):
    """Why the dump was taken."""

    ALWAYS = ("kind",)
    # "crash", "exception", "terminated", "hang" or "snapshot"; from a journal also "exited", "killed" or "running".
    # A later release may have more.
    kind: str = sent("crash")
    thread_id: Optional[int] = sent(None)  # that crashed, raised or asked; otherwise the main thread
    resumed: Optional[bool] = sent(None)  # of a hang: whether progress came back
    request: Optional[str] = sent(None)  # the id of the `segvcatch snapshot` that this answers
    signal: Optional[str] = sent(None)  # that "terminated" it, such as "SIGHUP"; SIGTERM if none is named
    sender: Optional[Sender] = sent(None)  # of that signal
    has_handler: bool = sent(False)  # the program has its own handler of that signal, and may have gone on
    status: Optional[int] = sent(None)  # with which it "exited"
    exit_call: Optional[str] = sent(None)  # "sys.exit", "SystemExit" or "exit" (libc's); the frames show its place
    exit_message: Optional[str] = sent(None, Send.TEXT)  # the text that was passed in place of a status
    end_time: Optional[str] = sent(None)  # when the recorder saw it end. A kill has none if the recorder died too
    oom_kill: Optional[bool] = sent(None)  # of a kill: whether its cgroup counted an out-of-memory kill just then
    survived: bool = sent(False)  # it is a child's failure, after which its parent went on
    exceptions: list[PythonException] = sent(list)


@record
class Progress(Record):
    """How the process itself has moved. Its parent and children have their own."""

    by: str = sent("")  # "calls" of set_context, context and breadcrumb, or changes of its Python "frames"
    stalled_ms: int = sent(0)  # since the last of those
    steps: int = sent(0)  # how many there were, counting a burst as one
    step_ms: Optional[int] = sent(None)  # the usual time between the latest ones
    longest_step_ms: Optional[int] = sent(None)
    stalled_cpu_ms: Optional[int] = sent(None)  # the processor time that it has used since; only if it is watched
    frames_stalled_ms: Optional[int] = sent(None)  # with calls, in a stall of some seconds: since its frames changed
    is_looping: bool = sent(False)  # from outside: a thread came back to an earlier state of its Python frames
    is_computing: bool = sent(False)  # from outside: it stays in one native call, whose registers keep changing


@record
class MemorySample(Record):
    """A watched process's memory at one moment."""

    ALWAYS = ("age_ms", "private_bytes", "shared_bytes")
    age_ms: int = sent(0)  # before the dump's time
    private_bytes: int = sent(0)
    shared_bytes: int = sent(0)  # resident files, shared memory, and pages that a fork still shares
    shm_bytes: Optional[int] = sent(None)  # all that /dev/shm holds
    available_bytes: Optional[int] = sent(None)  # as in `process.memory`
    copied_bytes: Optional[int] = sent(None)  # of the private ones: pages of its parent that a fork has copied


@record
class Growth(Record):
    """Where the program was seen just after its memory had grown."""

    ALWAYS = ("size", "function", "file", "line")
    size: int = sent(0)  # in bytes
    times: Optional[int] = sent(None)  # it was seen there; a single time may have been long after the allocation
    function: Optional[str] = sent(None)
    file: Optional[str] = sent(None)
    line: Optional[int] = sent(None)


@record
class Watch(Record):
    """What is known only of a watched process."""

    role: str = sent("")  # "rank"; "root", which has no watched ancestor; or the "child" of another
    hang_seconds: Optional[int] = sent(None)  # the limit, rounded up; None if there is none
    record_ms: int = sent(0)  # its state is recorded at least this often
    idle: bool = sent(False)  # its main thread waits for work, as on a queue, with no code of the job's under way
    serving: bool = sent(False)  # it is idle, and that work would come from outside the job, as a server's does
    earlier_oom_kills: Optional[int] = sent(None)  # `process.memory.oom_kills` when watching began
    memory: list[MemorySample] = sent(list)  # oldest first
    growth: list[Growth] = sent(list)  # the largest first
    samples: Optional[Samples] = sent(None)
    step_us: Optional[int] = sent(None)  # in a snapshot: the mean time of the latest steps, by the loop's own counter


@record
class BlockStack(Record):
    """Where a block was allocated or freed."""

    ALWAYS = ("thread_id", "frames")
    thread_id: int = sent(0)  # the thread may have ended since, or be one of the parent's from before a fork
    frames: list[Frame] = sent(list)  # innermost first
    truncated: bool = sent(False)  # outer frames are missing, and were not counted
    function: Optional[str] = sent(None)  # the entry point of a release: "free" or "realloc"


@record
class Block(Record):
    """The block of the heap whose misuse `segvcatch hunt` stopped at."""

    ALWAYS = ("address", "size")
    address: Address = sent(NULL)
    size: int = sent(0)  # as the program asked for it
    function: Optional[str] = sent(None)  # the allocator's entry point: "malloc", "realloc", "PyObject_Malloc", …
    error: str = sent("")  # "overflow", "use-after-free", "double-free", or "damage" that was found after the write
    offset: Optional[int] = sent(None)  # of the access or of the first damaged byte; negative before the start
    found_at: Optional[str] = sent(None)  # "access", "free" or "exit"
    python_type: Optional[str] = sent(None)  # of the Python object that the block was
    allocated: Optional[BlockStack] = sent(None)
    freed: Optional[BlockStack] = sent(None)  # of a double free, the first release


@record
class Hunt(Record):
    """How much of the heap `segvcatch hunt` covered."""

    ALWAYS = ("guarded", "unguarded")
    guarded: int = sent(0)  # blocks, since the process started
    unguarded: int = sent(0)


@record
class CrashInfo(Record):
    """The first fault, or the signal that was sent. It is empty unless the event is a crash."""

    ALWAYS = ("type", "address", "crashing_thread", "assertion")
    type: str = sent("")  # "SIGSEGV / SEGV_MAPERR"
    address: Optional[Address] = sent(None)  # None for a signal that was sent
    crashing_thread: Optional[int] = sent(None)
    assertion: Optional[str] = sent(None, Send.TEXT)
    last_output: Optional[str] = sent(None, Send.TEXT)  # the last lines printed before an abort or a trap
    last_output_source: Optional[str] = sent(None)  # "stderr", "stderr_buffer", "stack" or "stdout_buffer"
    last_output_age_ms: Optional[int] = sent(None)  # known only where those lines end stderr's file
    error_number: Optional[int] = sent(None)  # the thread's errno, which any earlier call may have left
    gpu_core: Optional[str] = sent(None)  # the path of the core file that CUDA wrote
    signal_number: Optional[int] = sent(None)
    signal_code: Optional[int] = sent(None)
    access: Optional[str] = sent(None)  # "read", "write" or "execute"
    sender: Optional[Sender] = sent(None)  # abort() and raise() name the process itself
    relayed_as: Optional[str] = sent(None)  # another handler ran first, and ended with this signal
    system_call: Optional[int] = sent(None)  # the one that a seccomp filter trapped
    exception: Optional[CxxException] = sent(None)
    code: Optional[Memory] = sent(None, Send.MEMORY)  # up to 32 bytes either side of the PC
    # After a jump astray: the 32 bytes before the return address.
    caller_code: Optional[Memory] = sent(None, Send.MEMORY)
    file: Optional[FaultFile] = sent(None)
    pointees: list[Pointee] = sent(list)
    block: Optional[Block] = sent(None)

    @property
    def signal(self) -> str:
        return self.type.partition(" ")[0]


@record
class KernelMessage(Record):
    """A line of the kernel's log."""

    ALWAYS = ("message", "age_seconds")
    message: str = sent("", Send.TEXT)
    age_seconds: int = sent(0)


@record
class SystemInfo(Record):
    """The machine."""

    os: Optional[str] = sent(None)
    os_ver: Optional[str] = sent(None)  # the kernel's release
    cpu_arch: Optional[str] = sent(None)  # "amd64" or "arm64"
    cpu_info: Optional[str] = sent(None)
    cpu_count: Optional[int] = sent(None)
    cpu_features: Optional[str] = sent(None)  # as /proc/cpuinfo spells them, with spaces between
    hostname: Optional[str] = sent(None)
    boot_id: Optional[str] = sent(None)
    libc: Optional[str] = sent(None)
    page_size: Optional[int] = sent(None)
    gpu_driver: Optional[str] = sent(None)
    gpu_libraries: dict[str, str] = sent(dict)  # "cuda", "cudnn", "nccl": version
    gpu_log: list[KernelMessage] = sent(list)  # the driver's recent Xid errors, of any process, oldest first


@record
class PythonInfo(Record):
    """The interpreter."""

    version: Optional[str] = sent(None)  # "3.11.0rc1"
    executable: Optional[str] = sent(None)
    prefix: Optional[str] = sent(None)
    base_prefix: Optional[str] = sent(None)
    free_threaded: bool = sent(False)
    state: Optional[str] = sent(None)  # "running", "finalizing" or "finalized"


@record
class Limit(Record):
    """A resource limit; None is unlimited."""

    ALWAYS = ("soft", "hard")
    soft: Optional[int] = sent(None)
    hard: Optional[int] = sent(None)


@record
class Footprint(Record):
    """What the process used, and what the machine allows."""

    mapped_bytes: Optional[int] = sent(None)  # what the limit "as" counts
    data_bytes: Optional[int] = sent(None)  # what the limit "data" counts
    resident_bytes: Optional[int] = sent(None)
    available_bytes: Optional[int] = sent(None)  # the least that the machine or a cgroup has left
    cgroup_limit_bytes: Optional[int] = sent(None)  # set if that is a cgroup
    oom_kills: Optional[int] = sent(None)  # that the process's cgroup has counted
    machine_bytes: Optional[int] = sent(None)
    swap_bytes: Optional[int] = sent(None)
    overcommit: Optional[int] = sent(None)  # vm.overcommit_memory
    committed_bytes: Optional[int] = sent(None)  # by all processes
    commit_limit_bytes: Optional[int] = sent(None)  # enforced if `overcommit` is 2
    max_map_count: Optional[int] = sent(None)


@record
class Fork(Record):
    """The fork that made the process."""

    parent_pid: int = sent(0)
    parent_threads: Optional[int] = sent(None)
    thread_starts: list[Address] = sent(list)  # the start routines of the threads that were lost
    inherited_context: list[str] = sent(list)  # the keys that still have the value of the fork


@record
class Ancestor(Record):
    """The parent of the process, or a parent of that."""

    ALWAYS = ("pid",)
    pid: int = sent(0)
    start_ticks: Optional[int] = sent(None)
    name: Optional[str] = sent(None, Send.TEXT)  # the kernel's, such as "python3"
    watched: bool = sent(False)
    same_rank: bool = sent(False)  # it was started with the same variables of rank, so the process only inherited them
    # Only of the one that started the job, where the process is a worker or a rank that cannot run by itself.
    command_line: list[str] = sent(list, Send.ARGUMENTS)


@record
class FullFile(Record):
    """A file that is open for writing and cannot grow."""

    ALWAYS = ("path", "reason")
    path: str = sent("", Send.TEXT)
    reason: str = sent("")  # "filesystem", which has no room, or "fsize", the limit on a file's size


@record
class Process(Record):
    """How the process was started."""

    parent_pid: Optional[int] = sent(None)
    uid: Optional[int] = sent(None)
    command_line: list[str] = sent(list, Send.ARGUMENTS)
    working_directory: Optional[str] = sent(None)
    armed_time: Optional[str] = sent(None)  # when segvcatch was imported; from outside, when the process started
    fork: Optional[Fork] = sent(None)  # set in a child that was forked after the import
    limits: dict[str, Limit] = sent(dict)  # "stack", "as", "nofile", "nproc", "core", …
    environment: dict[str, str] = sent(dict, Send.VARIABLES)  # only the listed variables
    # With the pid and the boot id, these two name the process among all that ever ran.
    start_ticks: Optional[int] = sent(None)  # when it started, as /proc/PID/stat gives it
    pid_namespace: Optional[int] = sent(None)  # the inode of /proc/PID/ns/pid
    ancestors: list[Ancestor] = sent(list)  # the parent first. For a watched process, as they were at its start
    memory: Optional[Footprint] = sent(None)
    open_files: Optional[int] = sent(None)  # how many descriptors it had
    descriptors: Optional[Descriptors] = sent(None)  # if they are near their limit
    full_files: list[FullFile] = sent(list)
    filesystems: list[Filesystem] = sent(list)
    is_stopped: bool = sent(False)  # by a signal or a debugger, as seen from outside
    in_pid_namespace: bool = sent(False)  # the kernel's log may know it by another pid


@record
class Job(Record):
    """The process's place in a distributed job."""

    host: Optional[str] = sent(None)
    launcher: Optional[str] = sent(None)
    id: Optional[str] = sent(None)
    restart: Optional[int] = sent(None)
    rank: Optional[int] = sent(None)
    local_rank: Optional[int] = sent(None)
    world_size: Optional[int] = sent(None)
    task: Optional[str] = sent(None, Send.TEXT)
    scheduler_id: Optional[str] = sent(None)  # the scheduler's id, with Slurm's step, where that is not `id`
    rank_source: Optional[str] = sent(None)  # "set_job" or "torch.distributed", where no variable gave the rank
    worker_of: Optional[int] = sent(None)  # the pid of a DataLoader worker's parent


@record
class Breadcrumb(Record):
    """An event that the program noted."""

    ALWAYS = ("time", "message")
    time: str = sent("")
    message: str = sent("", Send.TEXT)


@record
class Source(Record):
    """A Python file of the stacks, as it was on disk at the crash."""

    path: str = sent("")  # as the frames spell it
    size: Optional[int] = sent(None)
    time: Optional[str] = sent(None)
    crc32: Optional[int] = sent(None)


@record
class SymbolCollision(Record):
    """`module` defines a data symbol, but the loader bound it to `bound_to`'s, which has another size."""

    symbol: str = sent("")
    address: Address = sent(NULL)
    module: Address = sent(NULL)  # a module's base_addr
    size: int = sent(0)
    bound_to: Address = sent(NULL)  # a module's base_addr
    bound_size: int = sent(0)
    # At `address`: the larger size in whole words, at most 512 bytes.
    memory: Optional[Memory] = sent(None, Send.MEMORY)


@record
class Finding(Record):
    """A cause or a symptom."""

    ALWAYS = ("id", "confidence", "summary", "evidence", "advice")
    id: str = sent("")
    confidence: Confidence = sent("hint")
    summary: str = sent("", Send.TEXT)
    evidence: list[str] = sent(list, Send.TEXT)
    advice: str = sent("", Send.TEXT)
    # Set where this is the best finding and no cause: the sentence that says so, and names the command to run next.
    unexplained: Optional[str] = sent(None, Send.TEXT)


@record
class SoftError(Record):
    """Something that is missing from the dump, and why."""

    ALWAYS = ("stage", "message")
    stage: str = sent("")
    message: str = sent("", Send.TEXT)
    thread_id: Optional[int] = sent(None)


@record
class Capture(Record):
    """How the dump was made."""

    version: Optional[str] = sent(None)  # of segvcatch
    source: Optional[str] = sent(None)  # "process" or "core" if it was made from outside, and lacks the next three
    collector: Optional[str] = sent(None)  # "process", or "handler" where no collector could run
    hooks: Optional[str] = sent(None)  # "on", "off" or "failed"
    memory_reader: Optional[str] = sent(None)  # "process_vm_readv" or "pipe"
    microseconds: Optional[int] = sent(None)


@record
class SavedCall(Record):
    """What SEGVCATCH_INPUTS saved beside the dump."""

    ALWAYS = ("path", "summary")
    path: str = ""
    summary: str = ""  # "saved: …" or "not saved: …"

    @property
    def is_saved(self) -> bool:
        return self.summary.startswith(SAVED)


@record
class Dump(Record):
    """One process at one event."""

    ALWAYS = (
        *("format_version", "id", "time", "pid", "crash_info", "system_info", "python", "job", "context"),
        *("threads", "modules", "findings", "soft_errors"),
    )
    format_version: int = sent(FORMAT_VERSION)
    id: str = sent("")
    time: str = sent("")
    pid: int = sent(0)
    event: Event = sent(Event)
    crash_info: CrashInfo = sent(CrashInfo)
    system_info: SystemInfo = sent(SystemInfo)
    python: PythonInfo = sent(PythonInfo)
    process: Process = sent(Process)
    job: Job = sent(Job)
    context: dict[str, Scalar] = sent(dict, Send.CONTEXT)  # the process's, overlaid by the event thread's
    position: Optional[Position] = sent(None)
    distributed: Optional[Distributed] = sent(None)
    progress: Optional[Progress] = sent(None)
    watch: Optional[Watch] = sent(None)  # None unless the process was watched, if only for a moment from outside
    hunt: Optional[Hunt] = sent(None)  # None unless the process ran under `segvcatch hunt`
    saved_call: Optional[SavedCall] = None  # added by the reporter
    breadcrumbs: list[Breadcrumb] = sent(list)  # oldest first
    findings: list[Finding] = sent(list)  # best first
    modules: list[Module] = sent(list)
    threads: list[Thread] = sent(list)  # the event's thread first
    tasks: list[Task] = sent(list)  # in JSON, the entries of `threads` that have a `task_address`
    deaths: list[Death] = sent(list)
    other_processes: list[OtherProcess] = sent(list)
    pipes: list[Pipe] = sent(list)
    memory_map: list[Mapping] = sent(list)
    sources: list[Source] = sent(list)
    symbol_collisions: list[SymbolCollision] = sent(list)
    capture: Capture = sent(Capture)
    withheld: list[str] = sent(list)  # what this copy leaves out: "memory", "local_values", "unknown_fields"
    soft_errors: list[SoftError] = sent(list)

    @property
    def crashed(self) -> Optional[Thread]:
        """The crashing thread."""
        return next((thread for thread in self.threads if thread.thread_id == self.crash_info.crashing_thread), None)

    @property
    def is_crash(self) -> bool:
        return self.event.kind == "crash"

    @property
    def event_thread(self) -> Optional[Thread]:
        """The thread that the dump is about: the one that crashed, raised or asked, or else the main thread."""
        wanted = self.crash_info.crashing_thread if self.is_crash else self.event.thread_id
        return next((thread for thread in self.threads if thread.thread_id == wanted), None)

    @property
    def stacks(self) -> list[list[Frame]]:
        """The frames of every stack: the event's thread's, the block's, other threads', exceptions' and tasks'."""
        first, block = self.event_thread, self.crash_info.block or Block()
        others = [thread for thread in self.threads if thread is not first]
        holders: list[Union[Thread, Task, BlockStack, PythonException, None]]
        holders = [first, block.allocated, block.freed, *others, *self.event.exceptions, *self.tasks]
        holders += [death.exception for death in self.deaths]
        return [holder.frames for holder in holders if holder]

    def module_at(self, address: Optional[int]) -> Optional[Module]:
        """The module that holds `address`. Two modules may share a file name, so look them up by this."""
        starts, modules = self._modules_by_address
        index = -1 if address is None else bisect_right(starts, address) - 1
        return modules[index] if address is not None and index >= 0 and address < modules[index].end_addr else None

    def mapping_at(self, address: Optional[int]) -> Optional[Mapping]:
        if address is None:
            return None
        return next((mapping for mapping in self.memory_map if mapping.start <= address < mapping.end), None)

    @cached_property
    def _modules_by_address(self) -> tuple[list[int], list[Module]]:
        modules = sorted(self.modules, key=lambda module: module.base_addr)
        return [module.base_addr for module in modules], modules
