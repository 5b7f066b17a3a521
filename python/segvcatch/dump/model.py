"""The typed form of a dump. docs/dump-format.md describes the same fields as JSON.

Every field has a default, because a capture keeps what it can and a file may be cut off. The annotations are
read at run time by the codec, so they use the spellings that Python 3.9 can evaluate.
"""

from bisect import bisect_right
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar, Literal, NewType, Optional, Union

FORMAT_VERSION = 1

Address = NewType("Address", int)  # "0x…" in JSON
Scalar = Union[str, int, float, bool, None]
Confidence = Literal["certain", "likely", "hint"]
NULL = Address(0)


@dataclass(repr=False, eq=False)
class Record:
    """An object of the dump.

    The reporter builds these classes while a process waits to die. So they share one __eq__ and one __repr__, and
    each has a docstring: generating those takes twice as long as all the rest.
    """

    # Fields that are written even when they hold their default.
    ALWAYS: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        # Fields that this release does not know, kept so that rewriting a dump loses nothing.
        self.unknown: dict[str, Any] = {}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(getattr(self, f.name) == getattr(other, f.name) for f in fields(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{f.name}={getattr(self, f.name)!r}' for f in fields(self))})"


@dataclass(repr=False, eq=False)
class Memory(Record):
    """Raw bytes of the process, base64 in JSON."""

    ALWAYS = ("address", "data")
    address: Address = NULL
    data: bytes = b""


@dataclass(repr=False, eq=False)
class Inline(Record):
    """A call that the compiler merged into a native frame."""

    ALWAYS = ("function", "file", "line")
    function: Optional[str] = None
    file: Optional[str] = None
    line: Optional[int] = None
    source_line: Optional[str] = None


@dataclass(repr=False, eq=False)
class Local(Record):
    """An argument or variable of a Python frame."""

    ALWAYS = ("name", "type")
    name: str = ""
    type: Optional[str] = None  # None if the object could not be read
    argument: bool = False
    value: Optional[str] = None  # as Python would print it, cut short; only with SEGVCATCH_LOCALS=values
    freed: bool = False  # the object's header is not that of a live object


@dataclass(repr=False, eq=False)
class Frame(Record):
    """A native or a Python call."""

    ALWAYS = ("language", "function", "file", "line")
    ALWAYS_IF_NATIVE: ClassVar[tuple[str, ...]] = ("offset", "module", "module_offset", "trust", "inlines")
    language: Literal["native", "python"] = "native"
    function: Optional[str] = None
    file: Optional[str] = None
    line: Optional[int] = None
    source_line: Optional[str] = None
    omitted_after: int = 0  # frames of this language left out between this one and the next of its language

    offset: Optional[Address] = None  # the PC if trust is "context", else a return address
    module: Optional[str] = None
    module_offset: Optional[Address] = None  # from the module's base_addr
    # How the frame was found: "context" (registers), "cfi" (unwind table), "return_address" (left by the call
    # that jumped astray), "frame_pointer" or "scan". The last two are guesses.
    trust: Optional[str] = None
    stack_pointer: Optional[Address] = None
    registers: dict[str, Address] = field(default_factory=dict)
    inlines: list[Inline] = field(default_factory=list)
    symbol: Optional[str] = None  # the name before demangling
    symbol_source: Optional[str] = None  # "memory", "jit" or "perf_map" where the capture itself found `symbol`
    function_offset: Optional[Address] = None
    name_doubt: Optional[str] = None  # why `function` may be wrong

    qualified_name: Optional[str] = None
    first_line: Optional[int] = None  # where the Python code object starts
    anchor: Optional[Address] = None  # a stack address within the native frame that runs this Python frame
    locals: list[Local] = field(default_factory=list)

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


@dataclass(repr=False, eq=False)
class Thread(Record):
    """A thread and its frames, innermost first."""

    ALWAYS = ("thread_id", "thread_name", "frames")
    thread_id: int = 0
    thread_name: Optional[str] = None  # Python's name for it, else the kernel's
    kernel_name: Optional[str] = None
    holds_gil: bool = False
    # Where the registers came from: "crash", "ptrace", "signal", "proc" (PC and stack pointer only) or "none".
    stopped_by: Optional[str] = None
    unwound: bool = False  # the native frames reach the thread's start
    stack_start: Optional[Address] = None  # the stack's mapping, lowest address first
    stack_end: Optional[Address] = None
    stack_memory: Optional[Memory] = None
    context: dict[str, Scalar] = field(default_factory=dict)
    frames: list[Frame] = field(default_factory=list)


@dataclass(repr=False, eq=False)
class Package(Record):
    """What installed a module."""

    ALWAYS = ("name", "version", "kind")
    name: str = ""
    version: Optional[str] = None
    kind: Optional[str] = None  # "wheel", "conda", "deb", "rpm", or "python" for the interpreter's own files
    url: Optional[str] = None  # where the project takes bug reports


@dataclass(repr=False, eq=False)
class Module(Record):
    """The executable or a shared library."""

    ALWAYS = ("base_addr", "end_addr", "filename", "path", "code_id", "debug_id", "load_bias", "package")
    base_addr: Address = NULL
    end_addr: Address = NULL
    filename: str = ""
    path: str = ""
    code_id: Optional[str] = None  # the build id
    debug_id: Optional[str] = None
    load_bias: Address = NULL
    package: Optional[Package] = None
    content_id: Optional[str] = None  # stands in for a missing build id; docs/dump-format.md has the recipe
    soname: Optional[str] = None
    load_order: Optional[int] = None
    file_size: Optional[int] = None
    file_time: Optional[str] = None
    # How the file differed at the crash from what was loaded: "deleted", "replaced" (another file has its path)
    # or "overwritten" (changed in place, so that even the identity above may be the new file's).
    file_change: Optional[str] = None
    symbols: Optional[str] = None  # the best that was found: "lines", "names", "exports" or "none"
    symbols_advice: Optional[str] = None  # what is missing and how to get it


@dataclass(repr=False, eq=False)
class Mapping(Record):
    """A range of the memory map."""

    ALWAYS = ("start", "end", "permissions")
    start: Address = NULL
    end: Address = NULL
    permissions: str = ""  # as in /proc/PID/maps: "r-xp"
    offset: Address = NULL
    path: Optional[str] = None  # left out where the mapping is of a module's file
    deleted: bool = False


@dataclass(repr=False, eq=False)
class Sender(Record):
    """The process that sent a signal."""

    ALWAYS = ("pid", "uid")
    pid: int = 0
    uid: int = 0
    name: Optional[str] = None


@dataclass(repr=False, eq=False)
class CxxException(Record):
    """The C++ exception that the crashing thread was handling, which std::terminate counts as doing."""

    symbol: Optional[str] = None  # the type's mangled name, without a prefix: "St13runtime_error"
    type: Optional[str] = None
    message: Optional[str] = None
    message_is_guess: bool = False  # the type's layout is unknown, and this is the first text that it points to


@dataclass(repr=False, eq=False)
class FaultFile(Record):
    """The file behind the faulting address, as it was at the crash."""

    path: str = ""
    offset: int = 0
    size: Optional[int] = None
    deleted: bool = False
    filesystem_bytes: Optional[int] = None
    filesystem_free_bytes: Optional[int] = None


@dataclass(repr=False, eq=False)
class Pointee(Record):
    """What a register of the faulting frame points to."""

    register: str = ""
    memory: Optional[Memory] = None
    python_type: Optional[str] = None  # set if the second word points to a Python type
    reference_count: Optional[int] = None  # the first word, where python_type is set


@dataclass(repr=False, eq=False)
class CrashInfo(Record):
    """The first fault, or the signal that was sent."""

    ALWAYS = ("type", "address", "crashing_thread", "assertion")
    type: str = ""  # "SIGSEGV / SEGV_MAPERR"
    address: Optional[Address] = None  # None for a signal that was sent
    crashing_thread: Optional[int] = None
    assertion: Optional[str] = None
    signal_number: Optional[int] = None
    signal_code: Optional[int] = None
    access: Optional[str] = None  # "read", "write" or "execute"
    sender: Optional[Sender] = None  # abort() and raise() name the process itself
    relayed_as: Optional[str] = None  # another handler ran first, and ended with this signal
    system_call: Optional[int] = None  # the one that a seccomp filter trapped
    exception: Optional[CxxException] = None
    code: Optional[Memory] = None  # up to 32 bytes either side of the PC
    caller_code: Optional[Memory] = None  # after a jump astray: the 32 bytes before the return address
    file: Optional[FaultFile] = None
    pointees: list[Pointee] = field(default_factory=list)

    @property
    def signal(self) -> str:
        return self.type.partition(" ")[0]


@dataclass(repr=False, eq=False)
class SystemInfo(Record):
    """The machine."""

    os: Optional[str] = None
    os_ver: Optional[str] = None  # the kernel's release
    cpu_arch: Optional[str] = None  # "amd64" or "arm64"
    cpu_info: Optional[str] = None
    cpu_count: Optional[int] = None
    cpu_features: Optional[str] = None  # as /proc/cpuinfo spells them, with spaces between
    hostname: Optional[str] = None
    libc: Optional[str] = None
    page_size: Optional[int] = None
    gpu_driver: Optional[str] = None
    gpu_libraries: dict[str, str] = field(default_factory=dict)  # "cuda", "cudnn", "nccl": version


@dataclass(repr=False, eq=False)
class PythonInfo(Record):
    """The interpreter."""

    version: Optional[str] = None  # "3.11.0rc1"
    executable: Optional[str] = None
    prefix: Optional[str] = None
    base_prefix: Optional[str] = None
    free_threaded: bool = False
    state: Optional[str] = None  # "running", "finalizing" or "finalized"


@dataclass(repr=False, eq=False)
class Limit(Record):
    """A resource limit; None is unlimited."""

    ALWAYS = ("soft", "hard")
    soft: Optional[int] = None
    hard: Optional[int] = None


@dataclass(repr=False, eq=False)
class Fork(Record):
    """The fork that made the process."""

    parent_pid: int = 0
    parent_threads: Optional[int] = None
    thread_starts: list[Address] = field(default_factory=list)  # the start routines of the threads that were lost


@dataclass(repr=False, eq=False)
class Process(Record):
    """How the process was started."""

    parent_pid: Optional[int] = None
    uid: Optional[int] = None
    command_line: list[str] = field(default_factory=list)
    working_directory: Optional[str] = None
    armed_time: Optional[str] = None  # when segvcatch was imported
    fork: Optional[Fork] = None  # set in a child that was forked after the import
    limits: dict[str, Limit] = field(default_factory=dict)  # "stack", "as", "nofile", "nproc", "core", …
    environment: dict[str, str] = field(default_factory=dict)  # only the listed variables


@dataclass(repr=False, eq=False)
class Job(Record):
    """The process's place in a distributed job."""

    host: Optional[str] = None
    launcher: Optional[str] = None
    id: Optional[str] = None
    restart: Optional[int] = None
    rank: Optional[int] = None
    local_rank: Optional[int] = None
    world_size: Optional[int] = None
    task: Optional[str] = None
    worker_of: Optional[int] = None  # the pid of a DataLoader worker's parent


@dataclass(repr=False, eq=False)
class Breadcrumb(Record):
    """An event that the program noted."""

    ALWAYS = ("time", "message")
    time: str = ""
    message: str = ""


@dataclass(repr=False, eq=False)
class Source(Record):
    """A Python file of the stacks, as it was on disk at the crash."""

    path: str = ""  # as the frames spell it
    size: Optional[int] = None
    time: Optional[str] = None
    crc32: Optional[int] = None


@dataclass(repr=False, eq=False)
class SymbolCollision(Record):
    """`module` defines a data symbol, but the loader bound it to `bound_to`'s, which has another size."""

    symbol: str = ""
    address: Address = NULL
    module: Address = NULL  # a module's base_addr
    size: int = 0
    bound_to: Address = NULL  # a module's base_addr
    bound_size: int = 0
    memory: Optional[Memory] = None  # at `address`: the larger size in whole words, at most 512 bytes


@dataclass(repr=False, eq=False)
class Finding(Record):
    """A probable cause."""

    ALWAYS = ("id", "confidence", "summary", "evidence", "advice")
    id: str = ""
    confidence: Confidence = "hint"
    summary: str = ""
    evidence: list[str] = field(default_factory=list)
    advice: str = ""


@dataclass(repr=False, eq=False)
class SoftError(Record):
    """Something that is missing from the dump, and why."""

    ALWAYS = ("stage", "message")
    stage: str = ""
    message: str = ""
    thread_id: Optional[int] = None


@dataclass(repr=False, eq=False)
class Capture(Record):
    """How the dump was made."""

    version: Optional[str] = None  # of segvcatch
    collector: Optional[str] = None  # "process", or "handler" where no collector could run
    hooks: Optional[str] = None  # "on", "off" or "failed"
    memory_reader: Optional[str] = None  # "process_vm_readv" or "pipe"
    microseconds: Optional[int] = None


@dataclass(repr=False, eq=False)
class Dump(Record):
    """One crash."""

    ALWAYS = (
        *("format_version", "id", "time", "pid", "crash_info", "system_info", "python", "job", "context"),
        *("threads", "modules", "findings", "soft_errors"),
    )
    format_version: int = FORMAT_VERSION
    id: str = ""
    time: str = ""
    pid: int = 0
    crash_info: CrashInfo = field(default_factory=CrashInfo)
    system_info: SystemInfo = field(default_factory=SystemInfo)
    python: PythonInfo = field(default_factory=PythonInfo)
    process: Process = field(default_factory=Process)
    job: Job = field(default_factory=Job)
    context: dict[str, Scalar] = field(default_factory=dict)  # the process's, overlaid by the crashing thread's
    breadcrumbs: list[Breadcrumb] = field(default_factory=list)  # oldest first
    findings: list[Finding] = field(default_factory=list)  # best first
    modules: list[Module] = field(default_factory=list)
    threads: list[Thread] = field(default_factory=list)  # the crashing thread first
    memory_map: list[Mapping] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    symbol_collisions: list[SymbolCollision] = field(default_factory=list)
    capture: Capture = field(default_factory=Capture)
    withheld: list[str] = field(default_factory=list)  # what this copy leaves out: "memory", "local_values"
    soft_errors: list[SoftError] = field(default_factory=list)

    @property
    def crashed(self) -> Optional[Thread]:
        """The crashing thread."""
        return next((thread for thread in self.threads if thread.thread_id == self.crash_info.crashing_thread), None)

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
