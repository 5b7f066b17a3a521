# Finds libunwind's run-time libraries, and installs private copies of them as segvcatch/_libs.
# The extension loads them with dlopen. It is never linked with -lunwind: that library exports _Unwind_*, which
# breaks pthread_exit in libraries that are loaded later.

find_library(SEGVCATCH_LIBUNWIND NAMES libunwind-${SEGVCATCH_ARCH}.so.8 PATHS $ENV{CONDA_PREFIX}/lib /usr/lib64
             DOC "libunwind's library with the remote API")
if(NOT SEGVCATCH_LIBUNWIND)
  message(FATAL_ERROR
    "segvcatch needs libunwind, and libunwind-${SEGVCATCH_ARCH}.so.8 was not found. Install it:\n"
    "  Debian, Ubuntu:  sudo apt-get install libunwind8\n"
    "  Fedora, RHEL:    sudo dnf install libunwind\n"
    "  conda:           conda install -c conda-forge libunwind\n"
    "or name the file in CMAKE_ARGS=-DSEGVCATCH_LIBUNWIND=PATH.")
endif()

execute_process(
  COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/bundle_libunwind.py ${SEGVCATCH_LIBUNWIND}
          ${PROJECT_SOURCE_DIR}/csrc/unwind/libunwind_api.h ${PROJECT_BINARY_DIR}/_libs
  COMMAND_ERROR_IS_FATAL ANY)
install(DIRECTORY ${PROJECT_BINARY_DIR}/_libs DESTINATION segvcatch)
