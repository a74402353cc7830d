# The importer and the array readers, without the compiler behind them. It needs Clang.
set(patterns ${PROJECT_SOURCE_DIR}/cli/npy.cpp ${PROJECT_SOURCE_DIR}/cli/text.cpp ${PROJECT_SOURCE_DIR}/cli/npz.cpp)
foreach(folder flow frontend/onnx graph ops reference support symbolic)
  list(APPEND patterns ${PROJECT_SOURCE_DIR}/src/${folder}/*.cpp)
endforeach()
file(GLOB_RECURSE fuzzed_sources CONFIGURE_DEPENDS ${patterns})
list(FILTER fuzzed_sources EXCLUDE REGEX "/(build_id|version).cpp$")

add_executable(files_fuzzer EXCLUDE_FROM_ALL files_fuzzer.cpp ${fuzzed_sources})
target_include_directories(files_fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/cli ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(files_fuzzer PRIVATE ${FUSILE_ZIP})
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(files_fuzzer PRIVATE ${sanitizers} -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS)
target_link_options(files_fuzzer PRIVATE ${sanitizers})
