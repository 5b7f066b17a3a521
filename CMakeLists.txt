cmake_minimum_required(VERSION 3.20)
project(segvcatch LANGUAGES NONE)

find_package(Python 3.9 REQUIRED COMPONENTS Interpreter)
# Any .start file makes Python import pkgutil, which doubles its start-up time. So it goes only where a .pth file
# may no longer import (PEP 829).
if(Python_VERSION VERSION_LESS 3.18)
  set(unneeded_startup_files PATTERN *.start EXCLUDE)
endif()
install(DIRECTORY python/startup/ DESTINATION . PATTERN __pycache__ EXCLUDE ${unneeded_startup_files})
install(FILES docs/findings.md DESTINATION segvcatch)  # for `segvcatch explain`

include(cmake/Platform.cmake)
option(SEGVCATCH_EXTENSION "Build the extension; without it the package only reads dumps" ${SEGVCATCH_PLATFORM_SUPPORTED})
option(SEGVCATCH_WERROR "Make compiler warnings errors" OFF)
if(NOT SEGVCATCH_EXTENSION)
  return()
endif()

enable_language(C CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

find_package(Python 3.9 REQUIRED COMPONENTS Interpreter Development.Module)
include(cmake/Libunwind.cmake)
include(cmake/SharedData.cmake)
find_package(pybind11 3 CONFIG REQUIRED)

# No fortified calls: their longjmp check aborts on a jump between stacks, which safe/guard.cpp makes on purpose.
add_compile_options(-Wall -Wextra -Wshadow -ffunction-sections -fdata-sections -U_FORTIFY_SOURCE
                    $<$<BOOL:${SEGVCATCH_WERROR}>:-Werror>)
include_directories(csrc ${PROJECT_BINARY_DIR})

# Everything that can run at a crash. It does not depend on Python's headers.
file(GLOB capture_sources CONFIGURE_DEPENDS csrc/*/*.cpp csrc/capture/*/*.cpp)
list(FILTER capture_sources EXCLUDE REGEX "/(arch_[a-z0-9_]+|python_[a-z]+)\\.cpp$|/csrc/(hunt|outside)/")
add_library(capture OBJECT ${capture_sources} csrc/safe/arch_${SEGVCATCH_ARCH}.cpp)
target_compile_options(capture PRIVATE -fno-exceptions -fno-rtti)

pybind11_add_module(_native NO_EXTRAS csrc/bindings.cpp csrc/context/python_api.cpp csrc/watch/python_endings.cpp
                    csrc/watch/python_deaths.cpp csrc/saving/python_copy.cpp csrc/cpython/gil.c
                    csrc/cpython/layout.c csrc/cpython/probe.c)
# pybind11 shares its state, and its exception translators, among extensions that give the same compiler type.
# With a C++ library of our own, we must not join torch's.
target_compile_definitions(_native PRIVATE "PYBIND11_COMPILER_TYPE=\"segvcatch\"")
target_link_libraries(_native PRIVATE capture dl pthread)
target_link_options(_native PRIVATE
  -static-libstdc++ -static-libgcc  # loading the system's first would break packages that need a newer one
  LINKER:--exclude-libs,ALL
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/csrc/exports.map
  LINKER:--gc-sections
  LINKER:--as-needed
  LINKER:--build-id
  LINKER:-z,now       # no lazy binding on the crash path
  LINKER:-z,nodelete  # libc points into this code for good
)
install(TARGETS _native DESTINATION segvcatch)

include(cmake/Bundle.cmake)
include(cmake/Hunt.cmake)
include(cmake/Outside.cmake)
