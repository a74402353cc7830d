cmake_minimum_required(VERSION 3.24)
project(fusile VERSION 0.1.0 LANGUAGES NONE)

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  message(FATAL_ERROR "Building Fusile needs a C++20 compiler. On Debian:\n  apt-get install g++\n")
endif()
enable_language(CXX)

option(FUSILE_BUILD_TESTS "Build the C++ tests" OFF)
option(FUSILE_BUILD_FUZZER "Add the libFuzzer target" OFF)
option(FUSILE_BUILD_PYTHON "Build the Python package" OFF)
set(FUSILE_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# The hot loops are generated code, so -O3 would only slow the build.
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)
# The disk cache tells builds apart by this hash.
add_link_options(LINKER:--build-id=sha1)

if(FUSILE_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1")
  add_compile_options(-fsanitize=${FUSILE_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${FUSILE_SANITIZE})
endif()

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Embed.cmake)
include(cmake/Unity.cmake)

# The tests link these objects directly, to reach what the shared library hides.
file(GLOB_RECURSE fusile_sources CONFIGURE_DEPENDS src/*.cpp)
add_library(fusile_objects OBJECT ${fusile_sources})
target_include_directories(fusile_objects PUBLIC include src)
target_link_libraries(fusile_objects PUBLIC fusile_dependencies)
set_source_files_properties(src/support/version.cpp PROPERTIES COMPILE_DEFINITIONS FUSILE_VERSION="${PROJECT_VERSION}")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set_source_files_properties(src/support/wide_hash.cpp PROPERTIES COMPILE_OPTIONS -mavx2)
endif()

fusile_unity(fusile_objects)
# The first two are twins of a neighbour, name for name. The others configure a library's header.
set_source_files_properties(src/backend/cuda/library/cudnn.cpp src/backend/cuda/products/ring_plan.cpp
                            src/support/hash.cpp src/support/format.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

file(GLOB cuda_device_files CONFIGURE_DEPENDS src/backend/cuda/device/*.cuh)
fusile_embed(fusile_objects backend/cuda/device_files.h fusile::cuda kDeviceFile ${cuda_device_files})
file(GLOB webgpu_device_files CONFIGURE_DEPENDS src/backend/webgpu/device/*.wgsl)
fusile_embed(fusile_objects backend/webgpu/device_files.h fusile::webgpu kDeviceFile ${webgpu_device_files})
file(GLOB page_files CONFIGURE_DEPENDS src/report/page/*)
fusile_embed(fusile_objects report/page_files.h fusile kPageFile ${page_files})

add_library(fusile SHARED)
add_library(fusile::fusile ALIAS fusile)
target_include_directories(fusile PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(fusile PUBLIC cxx_std_20)
target_link_libraries(fusile PRIVATE fusile_objects)
target_link_options(fusile PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/Exports.map LINKER:--gc-sections)

add_subdirectory(cli)
include(cmake/Install.cmake)

if(FUSILE_BUILD_PYTHON)
  add_subdirectory(python)
endif()

if(FUSILE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()

if(FUSILE_BUILD_FUZZER)
  add_subdirectory(tests/fuzz)
endif()
