# Compiles the package's modules into the one file from which the reporter imports them.

set(package_folder ${PROJECT_SOURCE_DIR}/python/segvcatch)
set(bundle ${PROJECT_BINARY_DIR}/python${Python_VERSION}/modules.bundle)  # a build folder may serve several Pythons
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/python${Python_VERSION})
file(GLOB_RECURSE package_sources CONFIGURE_DEPENDS ${package_folder}/*.py)
add_custom_command(OUTPUT ${bundle} DEPENDS ${package_sources} VERBATIM
  COMMAND ${Python_EXECUTABLE} -I ${package_folder}/_bundle.py ${bundle})
add_custom_target(bundle ALL DEPENDS ${bundle})
install(FILES ${bundle} DESTINATION segvcatch)
