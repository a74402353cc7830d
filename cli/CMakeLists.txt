# libfusile hides these: fmt's compiled part, and the replacing of a file.
set(shared_sources format.cpp paths.cpp replacement_file.cpp)
list(TRANSFORM shared_sources PREPEND ${PROJECT_SOURCE_DIR}/src/support/)
file(GLOB cli_sources CONFIGURE_DEPENDS *.cpp)
add_executable(fusile_cli ${cli_sources} ${shared_sources})
target_include_directories(fusile_cli PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(fusile_cli SYSTEM PRIVATE ${fusile_header_folders})
target_link_libraries(fusile_cli PRIVATE fusile ${FUSILE_ZIP})
# CLI11 is slow to optimise, and runs once.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
fusile_unity(fusile_cli)

set_target_properties(fusile_cli PROPERTIES OUTPUT_NAME fusile RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
