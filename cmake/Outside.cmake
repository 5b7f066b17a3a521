# Builds the library that captures another process or a core. It has the crash path's own objects, and of those only
# what it calls. It depends on no version of Python.

add_library(capture_archive STATIC $<TARGET_OBJECTS:capture>)
file(GLOB outside_sources CONFIGURE_DEPENDS csrc/outside/*.cpp csrc/outside/*.c)
add_library(segvcatch_outside MODULE ${outside_sources})
target_compile_options(segvcatch_outside PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-exceptions -fno-rtti>)
target_link_libraries(segvcatch_outside PRIVATE capture_archive dl pthread)
target_link_options(segvcatch_outside PRIVATE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL
                    LINKER:--gc-sections LINKER:--as-needed LINKER:--build-id LINKER:-z,now LINKER:-z,defs)
install(TARGETS segvcatch_outside DESTINATION segvcatch)
