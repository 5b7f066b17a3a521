"""Crashes whose true cause is known, since each was written to have it. record.py makes a dump of each.

`finding` is the id that would state that cause, whether or not one exists yet. A look-alike has something beside the
crash that has nothing to do with it, and `never` lists words for that which the last sentence must not have.
"""

from typing import NamedTuple


class Case(NamedTuple):
    name: str
    cause: str
    finding: str
    source: str  # `lib` is the library that `native` compiles to
    native: str = ""
    packages: tuple = ()
    says: tuple = ()  # a true answer has these words too
    also: tuple = ()  # other findings that are true of it
    never: tuple = ()


NULL_READ = "int lookup(void* first, void* second) { return *(volatile int*)0; }"
HISTOGRAM = """
    void count(const long* labels, long size, double* bins) { for (long i = 0; i < size; i++) bins[labels[i]] += 1; }
    void count_rounded(const double* values, long size, double* bins) {
      for (long i = 0; i < size; i++) bins[(int)values[i]] += 1;
    }
"""
ARRAYS = """
    import numpy
    def pointers(function, count):
        array = numpy.ctypeslib.ndpointer()
        function.argtypes = (array, ctypes.c_long, array)[:count]
        return function
"""
TABLE = """
    #include <stdlib.h>
    static volatile int inside;
    struct table { char* rows; };
    struct table* open_table(void) { struct table* it = malloc(8); it->rows = malloc(64 << 20); return it; }
    int is_busy(void) { return inside; }
    void shrink(volatile struct table* it) { while (!inside) {} free(it->rows); inside = 2; while (it->rows) {} }
    int scan(struct table* it) { inside = 1; while (inside != 2) {} return it->rows[1 << 20]; }
    void spin(struct table* it) { inside = 1; for (;;) {} }
    int read_header(struct table* it, int* volatile header) { return *header; }
"""
PROGRESS = """
    static void (*notify)(int);
    void on_progress(void (*it)(int)) { notify = it; }
    int train(void) { notify(1); return 0; }
"""
OPENMP = """
    void fill(int* volatile target) {
    #pragma omp parallel num_threads(2)
      *target = 1;
    }
"""

INPUTS = [
    Case(
        "label_too_large",
        "A label is far larger than the histogram that it indexes.",
        "out-of-bounds",
        ARRAYS
        + """
    def histogram(labels, bins):
        count = pointers(lib.count, 3)
        count(labels, len(labels), bins)
    histogram(numpy.array([0, 3, 70_000_000_000]), numpy.zeros(8))
    """,
        HISTOGRAM,
        ("numpy",),
        says=("labels",),
        also=("index-out-of-range",),
    ),
    Case(
        "nan_as_index",
        "A NaN is converted to an integer, and used as an index.",
        "out-of-bounds",
        ARRAYS
        + """
    def histogram(depths, bins):
        count = pointers(lib.count_rounded, 3)
        count(depths, len(depths), bins)
    histogram(numpy.array([0.5, 2.5, numpy.nan]), numpy.zeros(8))
    """,
        HISTOGRAM,
        ("numpy",),
        says=("NaN", "depths"),
        also=("non-finite-input",),
    ),
    Case(
        "nan_in_a_tree",
        "A NaN keeps the split of a k-d tree from separating any points.",
        "non-finite-input",
        """
    import numpy, scipy.spatial
    def index(points):
        return scipy.spatial.cKDTree(points, balanced_tree=False, compact_nodes=False)
    cloud = numpy.random.default_rng(1).random((300, 3))
    cloud[0] = numpy.nan
    index(cloud)
    """,
        packages=("scipy==1.10.1",),
        also=("endless-recursion",),
    ),
    Case(
        "column_with_no_chunks",
        "Arrow reads the first chunk of a column that has none.",
        "empty-array",
        """
    import pyarrow, pyarrow.compute
    def selected(column):
        return pyarrow.compute.indices_nonzero(column)
    selected(pyarrow.chunked_array([], pyarrow.int64()))
    """,
        packages=("pyarrow==15.0.0",),
    ),
    Case(
        "mean_of_nothing",
        "The length of an empty array is a divisor.",
        "empty-array",
        ARRAYS
        + """
    def average(scores):
        mean = pointers(lib.mean, 2)
        return mean(scores, len(scores))
    average(numpy.arange(9)[20:])
    """,
        "long mean(long* all, long size) { volatile long sum = 0; return sum / size; }",
        ("numpy",),
    ),
    Case(
        "stride_of_zero",
        "A stride of 0 is a divisor.",
        "zero-input",
        """
    def windows(length, stride):
        return lib.count_windows(length, stride)
    windows(100, 0)
    """,
        "int count_windows(int length, int stride) { return length / stride; }",
    ),
    Case(
        "more_than_an_int_counts",
        "An offset into an array of over 2**31 elements overflows an int.",
        "oversized-input",
        ARRAYS
        + """
    def last(volume):
        read_last = pointers(lib.read_last, 2)
        return read_last(volume, volume.size)
    last(numpy.zeros((1 << 31) + (1 << 20), "uint8"))
    """,
        "int read_last(char* all, long size) { volatile int index = size - 1; return all[index * 1024L]; }",
        ("numpy",),
        says=("32-bit",),
        also=("out-of-bounds",),
    ),
    Case(
        "objects_in_a_file",
        "A mapped array of objects holds the pointers of the process that wrote it.",
        "object-array-in-file",
        """
    import numpy
    numpy.full(4, 0x7E1200003450).tofile("names.bin")
    def first(names):
        return names[0]
    first(numpy.memmap("names.bin", object, "r"))
    """,
        packages=("numpy",),
    ),
    Case(
        "sparse_index_out_of_range",
        "A sparse matrix has a column index that is past its shape.",
        "index-out-of-range",
        """
    import numpy, scipy.sparse
    def multiply(columns, vector):
        matrix = scipy.sparse.csr_matrix((numpy.ones(2), columns, [0, 1, 2]), shape=(2, 4))
        return matrix @ vector
    multiply(numpy.array([1, 2_000_000_000], "int32"), numpy.ones(4))
    """,
        packages=("scipy",),
        also=("out-of-bounds",),
    ),
    Case(
        "ufunc_reads_past_its_row",
        "A loop that Numba generated indexes its row by a value that is far too large.",
        "out-of-bounds",
        """
    import numba, numpy
    @numba.guvectorize("void(float64[:], int64, float64[:])", "(n),()->()")
    def pick(row, column, result):
        result[0] = row[column]
    def gather(rows, columns):
        return pick(rows, columns)
    gather(numpy.ones((2, 5)), numpy.array([1, 1 << 40]))
    """,
        packages=("numba",),
        also=("index-out-of-range",),
        says=("pick (compiled by Numba)",),
    ),
    Case(
        "strides_past_the_buffer",
        "as_strided describes far more memory than the array has.",
        "out-of-bounds",
        """
    import numpy
    def total(windows):
        return windows.sum()
    total(numpy.lib.stride_tricks.as_strided(numpy.ones(10), (1 << 28,), (8,)))
    """,
        packages=("numpy",),
        says=("strides",),
    ),
    Case(
        "broadcast_taken_for_contiguous",
        "Native code reads a broadcast view as if all its elements were stored.",
        "out-of-bounds",
        ARRAYS
        + """
    def ends(weights):
        add_ends = pointers(lib.add_ends, 2)
        return add_ends(weights, len(weights))
    ends(numpy.broadcast_to(numpy.ones(1), 1 << 28))
    """,
        "long add_ends(long* all, long size) { return all[0] + all[size - 1]; }",
        ("numpy",),
        says=("contiguous",),
    ),
    Case(
        "none_for_a_string",
        "None is passed where native code needs a string.",
        "none-input",
        """
    def measure(title):
        return lib.width(title)
    measure(os.environ.get("NO_SUCH_TITLE"))
    """,
        "int width(const char* text) { return *text; }",
    ),
]

LIFETIMES = [
    Case(
        "collected_callback",
        "Nothing keeps a ctypes callback alive, and the library calls it later.",
        "freed-callback",
        """
    def register():
        lib.on_progress(ctypes.CFUNCTYPE(None, ctypes.c_int)(lambda step: None))
    register()
    gc.collect()
    filler = [bytes(size) for size in range(2000)]
    lib.train()
    """,
        PROGRESS,
    ),
    Case(
        "collected_cffi_callback",
        "Nothing keeps a cffi callback alive, and the library calls it later.",
        "freed-callback",
        """
    import cffi
    ffi = cffi.FFI()
    lib.on_progress(ctypes.c_void_p(int(ffi.cast("size_t", ffi.callback("void(int)", lambda step: None)))))
    lib.train()
    """,
        PROGRESS,
    ),
    Case(
        "closed_shared_memory",
        "An array outlives the shared memory that it views.",
        "dangling-buffer",
        """
    import numpy
    from multiprocessing.shared_memory import SharedMemory
    def attach():
        block = SharedMemory(create=True, size=1 << 16)
        block.unlink()
        return numpy.ndarray(1 << 13, "float64", block.buf)
    def total(samples):
        return samples.sum()
    total(attach())
    """,
        packages=("numpy",),
    ),
    Case(
        "released_storage",
        "A tensor is used after its storage was resized to nothing.",
        "dangling-buffer",
        """
    import torch
    def norm(weight):
        return weight.norm()
    layer = torch.ones(32, 32)
    layer.untyped_storage().resize_(0)
    norm(layer)
    """,
        packages=("torch",),
    ),
    Case(
        "page_of_a_closed_document",
        "A page is used after its document was freed.",
        "use-after-free",
        """
    lib.open_document.restype = ctypes.c_void_p
    spare, document = (ctypes.c_void_p(lib.open_document()) for _ in range(2))
    lib.close_document(spare)
    lib.close_document(document)
    lib.count_pages(document)
    """,
        """
    #include <stdlib.h>
    void* open_document(void) { long** it = malloc(408); *it = calloc(1, 8); return it; }
    void close_document(void* it) { free(it); }
    long count_pages(long** it) { return **it; }
    """,
    ),
    Case(
        "pointer_without_restype",
        "ctypes cuts a returned pointer to an int.",
        "truncated-pointer",
        "lib.count_rows(lib.open_table())",
        """
    #include <stdlib.h>
    void* open_table(void) { return calloc(1, 1 << 20); }
    int count_rows(int* table) { return *table; }
    """,
    ),
    Case(
        "tcl_freed_by_another_thread",
        "The collector frees a Tcl interpreter on a thread that did not make it.",
        "wrong-thread",
        """
    import tkinter
    gc.disable()
    figure = [tkinter.Tcl()]
    figure.append(figure)
    del figure
    threading.Thread(target=gc.collect).start()
    """,
        says=("garbage collector",),
    ),
    Case(
        "overrun_found_later",
        "A copy runs past a block, and a later free notices.",
        "buffer-overflow",
        """
    name = lib.copy_name(b"x" * 3000)
    lib.finish()
    """,
        """
    #include <stdlib.h>
    #include <string.h>
    static char *volatile name, *volatile next;
    void copy_name(const char* text) { name = malloc(2000), next = malloc(2000); strcpy(name, text); }
    void finish(void) { free(next); }
    """,
    ),
]

STATE = [
    Case(
        "table_shared_by_two_threads",
        "One thread frees a table's rows while another reads them.",
        "concurrent-use",
        """
    lib.open_table.restype = ctypes.c_void_p
    table = ctypes.c_void_p(lib.open_table())
    threading.Thread(target=lambda: lib.shrink(table), daemon=True).start()
    lib.scan(table)
    """,
        TABLE,
    ),
    Case(
        "two_wrappers_of_one_table",
        "Two Python objects wrap one native table, and one thread frees its rows while the other reads them.",
        "concurrent-use",
        """
    lib.open_table.restype = ctypes.c_void_p
    address = lib.open_table()
    threading.Thread(target=lambda: lib.shrink(ctypes.c_void_p(address)), daemon=True).start()
    lib.scan(ctypes.c_void_p(address))
    """,
        TABLE,
    ),
    Case(
        "model_file_is_missing",
        "fopen fails on a path that does not exist, and its result is not checked.",
        "earlier-error",
        'lib.load_model(b"weights.bin")',
        '#include <stdio.h>\nint load_model(char* path) { int it; return fread(&it, 4, 1, fopen(path, "r")) + it; }',
        says=("No such file",),
    ),
    Case(
        "out_of_descriptors",
        "fopen fails for lack of descriptors, and its result is not checked.",
        "limit-reached",
        """
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    for _ in range(100):
        lib.read_shard()
    """,
        '#include <stdio.h>\nint read_shard(void) { return fgetc(fopen("/dev/zero", "r")); }',
    ),
    Case(
        "file_cannot_grow",
        "HDF5 closes a file whose writes failed at the limit on its size.",
        "limit-reached",
        """
    import h5py, numpy
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, 2 << 20))
    with h5py.File("scans.h5", "w") as scans:
        for number in range(300):
            scans.create_dataset(str(number), data=numpy.arange(4000), chunks=True)
    """,
        packages=("h5py",),
        also=("earlier-error",),
    ),
    Case(
        "unchecked_malloc",
        "malloc fails under a limit, and its result is not checked.",
        "allocation-failed",
        """
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    lib.load(ctypes.c_size_t(3 << 30))
    """,
        "#include <stdlib.h>\nvoid load(size_t size) { volatile char* volatile all = malloc(size); *all = 1; }",
    ),
    Case(
        "attribute_that_asks_for_itself",
        "__getattr__ reads a missing attribute of its own object, under a raised recursion limit.",
        "endless-recursion",
        """
    class Settings:
        def __getattr__(self, name):
            return self.values[name]
    sys.setrecursionlimit(10_000_000)
    Settings().rate
    """,
        also=("recursion-limit",),
        never=("ulimit",),
    ),
    Case(
        "copy_of_a_long_chain",
        "deepcopy follows a long chain of objects, under a recursion limit that the stack cannot hold.",
        "recursion-limit",
        """
    import copy, types
    sys.setrecursionlimit(10_000_000)
    chain = None
    for _ in range(100_000):
        chain = types.SimpleNamespace(rest=chain)
    copy.deepcopy(chain)
    """,
    ),
    Case(
        "deeply_nested_list",
        "A list is nested more deeply than the stack allows the encoder to follow.",
        "stack-overflow",
        """
    import json
    sys.setrecursionlimit(10_000_000)
    tree = []
    for _ in range(400_000):
        tree = [tree]
    json.dumps(tree)
    """,
        says=("nested",),
    ),
    Case(
        "file_rewritten_while_mapped",
        "A file is emptied while an array maps it.",
        "mapped-file-truncated",
        """
    import numpy
    numpy.save("features.npy", numpy.ones(100_000))
    features = numpy.load("features.npy", mmap_mode="r")
    open("features.npy", "wb").close()
    features.sum()
    """,
        packages=("numpy",),
    ),
]

LOOK_ALIKES = [
    Case(
        "null_beside_a_nan",
        "The library reads a null pointer of its own. Its input's NaN has no part in that.",
        "",
        ARRAYS
        + """
    def classify(scan):
        lookup = pointers(lib.lookup, 1)
        lookup(scan)
    classify(numpy.array([1.0, numpy.nan, numpy.inf]))
    """,
        NULL_READ,
        ("numpy",),
        never=("NaN", "infinity"),
    ),
    Case(
        "stray_pointer_beside_an_unused_nan",
        "The library reads a stray pointer. An array that it was not given holds NaN.",
        "",
        """
    import numpy
    def evaluate():
        losses = numpy.full(10, numpy.nan)
        lib.read_at(ctypes.c_void_p(0x123456789000))
    evaluate()
    """,
        "int read_at(int* address) { return *address; }",
        ("numpy",),
        never=("NaN",),
    ),
    Case(
        "null_beside_a_busy_thread",
        "One call is given a null header. Another thread works on a table of its own in the same library.",
        "",
        """
    lib.open_table.restype = ctypes.c_void_p
    first, second = (ctypes.c_void_p(lib.open_table()) for _ in range(2))
    threading.Thread(target=lambda: lib.spin(first), daemon=True).start()
    while not lib.is_busy():
        pass
    lib.read_header(second, None)
    """,
        TABLE,
        never=("thread",),
    ),
    Case(
        "stray_pointer_beside_a_busy_thread",
        "One call is given a stray header. Another thread works on a table of its own in the same library.",
        "",
        """
    lib.open_table.restype = ctypes.c_void_p
    first, second = (ctypes.c_void_p(lib.open_table()) for _ in range(2))
    threading.Thread(target=lambda: lib.spin(first), daemon=True).start()
    while not lib.is_busy():
        pass
    lib.read_header(second, ctypes.c_void_p(second.value + (1 << 42)))
    """,
        TABLE,
        never=("thread",),
    ),
    Case(
        "null_beside_two_openmps",
        "A parallel loop writes through a null pointer. A second OpenMP is loaded, and idle.",
        "",
        """
    import shutil
    first = next(line.split()[-1] for line in open("/proc/self/maps") if "libgomp" in line)
    ctypes.CDLL(shutil.copy(first, "./libgomp-0a1b2c3d.so.1"))
    lib.fill(None)
    """,
        OPENMP,
        never=("OpenMP", "copies"),
    ),
    Case(
        "null_in_a_forked_worker",
        "The library reads a null pointer, as it would in any process. The parent had another thread.",
        "",
        """
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    if os.fork() == 0:
        lib.lookup(1, 2)
    os.wait()
    """,
        NULL_READ,
        never=("fork",),
    ),
    Case(
        "null_inside_a_live_callback",
        "A callback that is kept alive reads through a null pointer.",
        "",
        """
    report = ctypes.CFUNCTYPE(None, ctypes.c_int)(lambda step: ctypes.string_at(0))
    lib.on_progress(report)
    lib.train()
    """,
        PROGRESS,
        never=("freed",),
    ),
    Case(
        "null_in_a_fallback",
        "The library reads a null pointer. The call is in the handler of a routine ImportError.",
        "",
        """
    try:
        import no_such_accelerator
    except ImportError:
        lib.lookup(1, 2)
    """,
        NULL_READ,
        never=("no_such_accelerator",),
    ),
    Case(
        "null_after_a_failed_allocation",
        "The library reads a null pointer. An earlier allocation failed, and the program got over that.",
        "",
        """
    lib.try_cache(ctypes.c_size_t(1 << 60))
    lib.lookup(1, 2)
    """,
        "#include <stdlib.h>\nvoid* volatile kept; void try_cache(size_t size) { kept = malloc(size); }" + NULL_READ,
        never=("allocation",),
    ),
    Case(
        "deep_recursion_that_would_end",
        "A recursion would end after three million levels, which do not fit.",
        "stack-overflow",
        "lib.descend(3_000_000)",
        "int descend(int depth) { volatile int level = depth; return depth ? descend(depth - 1) + level : 0; }",
        never=("no end",),
    ),
    Case(
        "stray_number_among_large_mappings",
        "A stray number is used as an address. It only happens to match the lower half of a large mapping.",
        "",
        """
    caches = [mmap.mmap(-1, 1 << 30) for _ in range(8)]
    ctypes.string_at(0x2468ACE0)
    """,
        never=("32 bits",),
    ),
    Case(
        "abort_after_an_old_warning",
        "The library aborts with no message. A warning about memory was printed well before.",
        "",
        """
    print("warning: cache is out of memory, evicting", file=sys.stderr, flush=True)
    time.sleep(3)
    os.abort()
    """,
        never=("allocation",),
    ),
]

CASES = [*INPUTS, *LIFETIMES, *STATE, *LOOK_ALIKES]
