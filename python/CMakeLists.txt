execute_process(
  COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(fusile_python NB_SUPPRESS_WARNINGS NOMINSIZE ${binding_sources})
fusile_unity(fusile_python)
target_link_libraries(fusile_python PRIVATE fusile Python::NumPy)

# The build folder holds a working package, with links to the Python files and the command: PYTHONPATH=<build>/python.
set(package ${CMAKE_CURRENT_BINARY_DIR}/fusile)
set_target_properties(fusile_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN)
file(MAKE_DIRECTORY ${package})
file(GLOB package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/fusile fusile/*.py fusile/*.pyi fusile/py.typed)
foreach(name IN LISTS package_files ITEMS torch_backend)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/fusile/${name} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/fusile ${package}/fusile SYMBOLIC)
# PyTorch finds the back end through the entry point that an installed package would have.
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/fusile-${PROJECT_VERSION}.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: fusile\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\nfusile = fusile.torch_backend:compile_graph\n")

if(SKBUILD)
  install(TARGETS fusile fusile_cli fusile_python DESTINATION fusile COMPONENT wheel EXCLUDE_FROM_ALL)
  # The notices of the code that is compiled in, and of libzip and what it links, which auditwheel copies in.
  foreach(package IN ITEMS llvm-19-dev libzstd-dev libxxhash-dev libprotozero-dev libcli11-dev libfmt-dev nlohmann-json3-dev
                           libzip-dev libbz2-1.0 libssl3)
    file(REAL_PATH /usr/share/doc/${package}/copyright notice)
    install(FILES ${notice} DESTINATION fusile/licenses RENAME ${package}.txt COMPONENT wheel EXCLUDE_FROM_ALL OPTIONAL)
  endforeach()
  file(GLOB_RECURSE notice ${nanobind_ROOT}/../../nanobind-*.dist-info/LICENSE)
  install(FILES ${notice} DESTINATION fusile/licenses RENAME nanobind.txt COMPONENT wheel EXCLUDE_FROM_ALL)
endif()
