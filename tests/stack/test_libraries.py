import pytest

from segvcatch.known.libraries import Trait, has_trait, lookup
from support.made_up import module


@pytest.mark.parametrize(
    ("trait", "members", "look_alikes"),
    [
        (Trait.OPENMP, "libgomp.so.1 libgomp-a34b3233.so.1 libomp.so libiomp5.so", "libompitrace.so libomptarget.so"),
        (Trait.ALLOCATOR, "libjemalloc.so.2 libtcmalloc_minimal.so.4 libtbbmalloc.so.2", "libtbb.so.12 libc.so.6"),
        (Trait.LOADER, "ld-linux-x86-64.so.2 ld-2.17.so", "ld-tools.so libc.so.6"),
        (Trait.GPU_DRIVER, "libcuda.so.1 libamdhip64.so.6", "libcudart.so.12"),
        (Trait.FORK_UNSAFE, "libcudart.so.12 libmpich.so.12 cygrpc.cpython-39.so", "libtbbmalloc.so.2 libmpir.so.23"),
        (Trait.THREAD_UNSAFE, "libnetcdf-5e98b7e6.so.19 libhdf5_serial.so.103", "libz.so.1"),
        (Trait.FROM_SYSTEM, "libz.so.1 libnvidia-ml.so.1 libglib-2.0.so.0", "libzmq.so.5 libzstd.so.1"),
    ],
)
def test_library_is_known_by_its_whole_name(trait, members, look_alikes):
    names = [*members.split(), *look_alikes.split()]
    assert [name for name in names if has_trait(module(f"/lib/{name}"), trait)] == members.split()


def test_blas_with_renamed_symbols_may_be_loaded_beside_another():
    names = ("libopenblasp-r0-01191904.3.27.so", "libopenblas64_p-r0-0cf96a72.3.23.so", "libscipy_openblas-68.so")
    assert [lookup(module(f"/lib/{name}")).singleton for name in names] == ["BLAS", None, None]
