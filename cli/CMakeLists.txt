find_package(ZLIB REQUIRED)
find_path(FUSILE_CLI11 CLI/CLI.hpp)
if(NOT FUSILE_CLI11)
  message(FATAL_ERROR "CLI/CLI.hpp was not found. On Debian, install libcli11-dev.")
endif()

# format.cpp is fmt's compiled part, which libfusile hides.
file(GLOB cli_sources CONFIGURE_DEPENDS *.cpp)
add_executable(fusile_cli ${cli_sources} ${PROJECT_SOURCE_DIR}/src/support/format.cpp)
target_include_directories(fusile_cli SYSTEM PRIVATE ${FUSILE_CLI11})
target_link_libraries(fusile_cli PRIVATE fusile ZLIB::ZLIB)
# CLI11 is slow to optimise, and runs once.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)

set_target_properties(fusile_cli PROPERTIES
  OUTPUT_NAME fusile RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} INSTALL_RPATH $ORIGIN)
