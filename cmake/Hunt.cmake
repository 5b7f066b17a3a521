# Builds the allocator that `segvcatch hunt` preloads, and the extension module that turns it on.

file(GLOB hunt_sources CONFIGURE_DEPENDS csrc/hunt/*.cpp)
list(FILTER hunt_sources EXCLUDE REGEX "/python_api\\.cpp$")
# It reads Python's frames with the capture's code, over a memory reader of its own.
add_library(segvcatch_hunt MODULE ${hunt_sources} csrc/cpython/frames.cpp csrc/cpython/line_table.cpp
            csrc/cpython/objects.cpp csrc/safe/clock.cpp csrc/safe/text.cpp)
# No builtins: the compiler must not turn code within malloc into a call of malloc.
target_compile_options(segvcatch_hunt PRIVATE -fno-exceptions -fno-rtti -fasynchronous-unwind-tables
                       -fno-builtin-malloc -fno-builtin-calloc)
target_link_libraries(segvcatch_hunt PRIVATE dl pthread)

# Inlining that reader makes recording a stack several times faster.
include(CheckIPOSupported)
check_ipo_supported(RESULT has_ipo LANGUAGES CXX)
set_target_properties(segvcatch_hunt PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${has_ipo})
# GCC 12 then imagines a string of SIZE_MAX bytes in string_view::find.
target_link_options(segvcatch_hunt PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-stringop-overread>)

Python_add_library(_hunt MODULE WITH_SOABI csrc/hunt/python_api.cpp csrc/cpython/layout.c csrc/cpython/probe.c
                   csrc/linker/patch.cpp)
target_compile_options(_hunt PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-exceptions -fno-rtti>)
target_link_libraries(_hunt PRIVATE dl)

foreach(target segvcatch_hunt _hunt)
  target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL LINKER:--gc-sections
                      LINKER:--as-needed LINKER:--build-id LINKER:-z,now LINKER:-z,nodelete)
  install(TARGETS ${target} DESTINATION segvcatch)
endforeach()
