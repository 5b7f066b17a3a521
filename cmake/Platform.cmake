# Sets SEGVCATCH_ARCH, and SEGVCATCH_PLATFORM_SUPPORTED: Linux with glibc on x86_64 or aarch64.

string(REGEX REPLACE "^arm64$" aarch64 SEGVCATCH_ARCH "${CMAKE_SYSTEM_PROCESSOR}")
set(SEGVCATCH_PLATFORM_SUPPORTED OFF)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND SEGVCATCH_ARCH MATCHES "^(x86_64|aarch64)$")
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import os, sys; os.confstr('CS_GNU_LIBC_VERSION'); sys.exit(sys.implementation.name != 'cpython')"
    RESULT_VARIABLE is_not_cpython_on_glibc ERROR_QUIET)
  if(NOT is_not_cpython_on_glibc)
    set(SEGVCATCH_PLATFORM_SUPPORTED ON)
  endif()
endif()
