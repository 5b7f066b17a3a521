// The extension module segvcatch._hunt, which connects this Python to the preloaded allocator. It is no part of that
// library, and segvcatch/_hunting.py is its only user.
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <dlfcn.h>
#include <elf.h>
#include <gnu/lib-names.h>
#include <link.h>

#include "hunt/api.h"
#include "linker/patch.h"

namespace segvcatch::hunt {
namespace {

const Api* api;

// Python keeps freed objects of some types for reuse, but not those of their subtypes. So each object becomes one of a
// copy of its type just before it dies. The copy keeps the type's own function, which Python's guard against deep
// recursion looks for.
template <PyTypeObject* kType>
struct FreeListBypass {
  static inline PyTypeObject copy;

  static void deallocate(PyObject* object) {
    if (Py_TYPE(object) == kType) Py_SET_TYPE(object, &copy);
    copy.tp_dealloc(object);
  }

  static void install() {
    copy = *kType;
    copy.tp_base = kType;
    kType->tp_dealloc = deallocate;
  }
};

destructor next_code_deallocator;

void deallocate_code(PyObject* code) {
  api->forget_code(code);
  next_code_deallocator(code);
}

void wrap_domain(PyMemAllocatorDomain domain) {
  static_assert(sizeof(PyMemAllocatorEx) == sizeof(PythonAllocator));
  PyMemAllocatorEx allocator;
  PythonAllocator same;
  PyMem_GetAllocator(domain, &allocator);
  memcpy(&same, &allocator, sizeof same);
  api->wrap_python_allocator(same, domain == PYMEM_DOMAIN_OBJ);
  memcpy(&allocator, &same, sizeof same);
  PyMem_SetAllocator(domain, &allocator);
}

const Elf64_Sym* symbol_at(const void* address) {
  Dl_info place{};
  void* symbol = nullptr;
  return dladdr1(address, &place, &symbol, RTLD_DL_SYMENT) != 0 ? static_cast<const Elf64_Sym*>(symbol) : nullptr;
}

Python describe_python() {
  Python python = {*segvcatch_python_layout(), {}, 0, nullptr};
  if (!segvcatch_probe_python(&python.runtime)) return python;
  python.thread_state = []() -> void* { return PyGILState_GetThisThreadState(); };
  const Elf64_Sym* const evaluator = symbol_at(reinterpret_cast<void*>(python.runtime.evaluator));
  python.evaluator_size = evaluator != nullptr ? evaluator->st_size : 0;
  return python;
}

Dl_info library_of(const void* address) {
  Dl_info place{};
  dladdr(address, &place);
  return place;
}

link_map* link_map_of(const void* address) {
  Dl_info place{};
  void* map = nullptr;
  return dladdr1(address, &place, &map, RTLD_DL_LINKMAP) != 0 ? static_cast<link_map*>(map) : nullptr;
}

// The malloc that this file defines itself. A program that is not position-independent only has a stub for it.
void* own_malloc(const link_map& file) {
  void* const handle = dlopen(file.l_name, RTLD_NOLOAD | RTLD_LAZY);
  void* const address = handle != nullptr ? dlsym(handle, "malloc") : nullptr;
  const Elf64_Sym* const symbol = symbol_at(address);
  return symbol != nullptr && symbol->st_shndx != SHN_UNDEF && link_map_of(address) == &file ? address : nullptr;
}

// The path of a library that takes malloc's blocks before the allocator sees them, or frees them behind its back.
const char* find_other_allocator() {
  const void* first = nullptr;
  for (const link_map* file = link_map_of(api)->l_prev; file != nullptr; file = file->l_prev) {
    if (const void* const address = own_malloc(*file)) first = address;
  }
  dlerror();
  if (first != nullptr) return library_of(first).dli_fname;
  const Dl_info next = library_of(api->next_malloc());
  const bool has_delete = library_of(dlsym(RTLD_DEFAULT, "_ZdlPv")).dli_fbase == next.dli_fbase;
  dlerror();
  return has_delete ? next.dli_fname : nullptr;
}

// ctypes.CDLL("libc.so.6").free, and a library that is loaded with RTLD_DEEPBIND, look in libc first. They would give
// guarded blocks to glibc's own free.
void redirect_libc() {
  void* const libc = dlopen(LIBC_SO, RTLD_NOLOAD | RTLD_LAZY);
  if (libc == nullptr || dlsym(libc, "malloc") != api->next_malloc()) return;  // a wrapper in between would loop
  void* const own = dlopen(library_of(api).dli_fname, RTLD_NOLOAD | RTLD_LAZY);
  if (own == nullptr) return;
  std::vector<patch::Redirect> redirects;
  for (const char* name : {"free", "realloc", "malloc_usable_size", "malloc", "calloc", "posix_memalign",
                           "aligned_alloc", "memalign", "valloc"}) {
    redirects.push_back({name, dlsym(libc, name), dlsym(own, name)});
  }
  patch::redirect_exports({libc}, redirects);
}

PyObject* fail(const char* why) {
  PyErr_SetString(PyExc_OSError, why);
  return nullptr;
}

PyObject* start(PyObject* /*module*/, PyObject* arguments) {
  Options options{};
  int guards_starts = 0;
  int avoids_guard_regions = 0;
  if (PyArg_ParseTuple(arguments, "KKKKKppyy", &options.budget, &options.sample, &options.min_size, &options.max_size,
                       &options.slack, &guards_starts, &avoids_guard_regions, &options.packages,
                       &options.counts_file) == 0) {
    return nullptr;
  }
  if (api != nullptr) Py_RETURN_NONE;
  const auto* const found = static_cast<const Api*>(dlsym(RTLD_DEFAULT, kApiSymbol));
  if (found == nullptr) return fail("something has taken the allocator out of LD_PRELOAD");
  if (found->version != kVersion) return fail("it has another release of segvcatch than the command");
  api = found;
  const char* const other = find_other_allocator();
  options.guards_malloc = other == nullptr;
  options.guards_starts = guards_starts != 0;
  options.avoids_guard_regions = avoids_guard_regions != 0;
  if (!api->start(options, describe_python())) return fail("it has too little address space");
  if (options.guards_malloc) redirect_libc();
  next_code_deallocator = PyCode_Type.tp_dealloc;
  PyCode_Type.tp_dealloc = deallocate_code;
  return PyUnicode_DecodeFSDefault(other != nullptr ? other : "");
}

PyObject* guard_buffers(PyObject* /*module*/, PyObject* /*unused*/) {
  wrap_domain(PYMEM_DOMAIN_MEM);
  Py_RETURN_NONE;
}

PyObject* guard_objects(PyObject* /*module*/, PyObject* /*unused*/) {
  wrap_domain(PYMEM_DOMAIN_OBJ);
  Py_RETURN_NONE;
}

PyObject* bypass_free_lists(PyObject* /*module*/, PyObject* /*unused*/) {
  FreeListBypass<&PyFloat_Type>::install();
  FreeListBypass<&PyTuple_Type>::install();
  FreeListBypass<&PyList_Type>::install();
  FreeListBypass<&PyDict_Type>::install();
  if (PY_MINOR_VERSION >= 14) FreeListBypass<&PyLong_Type>::install();
  Py_RETURN_NONE;
}

// NumPy's own way to set an allocator holds for one context only, so the default one is changed in place.
PyObject* guard_numpy(PyObject* /*module*/, PyObject* array_api) {
  constexpr size_t kFeatureVersionAt = 211, kDefaultHandlerAt = 306;  // in its table of functions
  constexpr unsigned kHasHandlers = 0xf;                              // 1.22
  struct Handler {
    char name[127];
    uint8_t version;
    NumpyAllocator allocator;
  };
  auto* const* const table = static_cast<void**>(PyCapsule_GetPointer(array_api, nullptr));
  if (table == nullptr) return nullptr;
  if (reinterpret_cast<unsigned (*)()>(table[kFeatureVersionAt])() < kHasHandlers) Py_RETURN_FALSE;
  PyObject* const capsule = *static_cast<PyObject**>(table[kDefaultHandlerAt]);
  auto* const handler = static_cast<Handler*>(PyCapsule_GetPointer(capsule, "mem_handler"));
  if (handler == nullptr) return nullptr;
  if (handler->version != 1) Py_RETURN_FALSE;
  api->wrap_numpy_allocator(handler->allocator);
  Py_RETURN_TRUE;
}

// It is written in C so that tracebacks and warnings see no frame of it.
PyObject* load_module(PyObject* functions, PyObject* spec) {
  const auto call = [=](int index) { return PyObject_CallOneArg(PyTuple_GET_ITEM(functions, index), spec); };
  const bool was_importing = api->set_importing(true);
  PyObject* const is_skipped = call(1);
  api->set_importing(is_skipped == Py_True);
  PyObject* module = is_skipped != nullptr ? call(0) : nullptr;
  api->set_importing(true);
  PyObject* const nothing = module != nullptr ? call(2) : nullptr;
  if (nothing == nullptr) Py_CLEAR(module);
  Py_XDECREF(is_skipped);
  Py_XDECREF(nothing);
  api->set_importing(was_importing);
  return module;
}

PyObject* wrap_loader(PyObject* /*module*/, PyObject* functions) {
  static PyMethodDef definition = {"_load_unlocked", load_module, METH_O, nullptr};
  return PyTuple_GET_SIZE(functions) == 3 ? PyCFunction_New(&definition, functions) : fail("it takes three functions");
}

PyObject* stop_reading_other_threads(PyObject* /*module*/, PyObject* /*unused*/) {
  api->stop_reading_other_threads();
  Py_RETURN_NONE;
}

PyMethodDef methods[] = {
    {"start", start, METH_VARARGS, nullptr},
    {"guard_buffers", guard_buffers, METH_NOARGS, nullptr},
    {"guard_objects", guard_objects, METH_NOARGS, nullptr},
    {"bypass_free_lists", bypass_free_lists, METH_NOARGS, nullptr},
    {"guard_numpy", guard_numpy, METH_O, nullptr},
    {"wrap_loader", wrap_loader, METH_VARARGS, nullptr},
    {"stop_reading_other_threads", stop_reading_other_threads, METH_NOARGS, nullptr},
    {},
};

PyModuleDef_Slot slots[] = {
#ifdef Py_mod_multiple_interpreters
    {Py_mod_multiple_interpreters, Py_MOD_PER_INTERPRETER_GIL_SUPPORTED},
#endif
#ifdef Py_mod_gil
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_hunt", nullptr, 0, methods, slots, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace segvcatch::hunt

// NOLINTNEXTLINE(bugprone-reserved-identifier)
PyMODINIT_FUNC PyInit__hunt() { return PyModuleDef_Init(&segvcatch::hunt::definition); }
