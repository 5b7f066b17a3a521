# Generates shared/*.h from the Python modules that hold what both halves must agree on.

set(shared_data_folder ${PROJECT_SOURCE_DIR}/python/segvcatch)
execute_process(
  COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/shared_data.py ${shared_data_folder} ${PROJECT_BINARY_DIR}/shared
  OUTPUT_VARIABLE shared_data_sources COMMAND_ERROR_IS_FATAL ANY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shared_data_sources})
