# Compiles the package's modules into the one file from which the reporter imports them.

set(package_folder ${PROJECT_SOURCE_DIR}/python/segvcatch)
set(bundle_folder ${PROJECT_BINARY_DIR}/python${Python_VERSION})  # a build folder may serve several Pythons
set(bundle_writer ${CMAKE_CURRENT_LIST_DIR}/write_bundle.py)
file(MAKE_DIRECTORY ${bundle_folder})
file(GLOB_RECURSE package_sources CONFIGURE_DEPENDS ${package_folder}/*.py)
add_custom_command(OUTPUT ${bundle_folder}/modules.bundle DEPENDS ${bundle_writer} ${package_sources} VERBATIM
  COMMAND ${Python_EXECUTABLE} -I -S ${bundle_writer} ${package_folder} ${bundle_folder})
add_custom_target(bundle ALL DEPENDS ${bundle_folder}/modules.bundle)
install(FILES ${bundle_folder}/modules.bundle DESTINATION segvcatch)
