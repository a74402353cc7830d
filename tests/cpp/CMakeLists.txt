find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(fusile_tests ${test_sources})
target_include_directories(fusile_tests PRIVATE .)
fusile_unity(fusile_tests)
# Tests spend their time in the library, and compile three times faster unoptimised.
target_compile_options(fusile_tests PRIVATE -O0)
target_compile_definitions(fusile_tests PRIVATE FUSILE_TESTS="${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(fusile_tests PRIVATE fusile_objects GTest::gtest_main)
set(own_cache FUSILE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/kernels)
set(own_key XDG_STATE_HOME=set:${CMAKE_CURRENT_BINARY_DIR}/state)
gtest_discover_tests(fusile_tests DISCOVERY_MODE PRE_TEST
                     PROPERTIES ENVIRONMENT ${own_cache} ENVIRONMENT_MODIFICATION ${own_key})

# It sees only the public interface, and fails unless the network learns.
add_executable(train_convnet ${PROJECT_SOURCE_DIR}/examples/train_convnet.cpp)
target_link_libraries(train_convnet PRIVATE fusile)
add_test(NAME Examples.TrainConvnet COMMAND train_convnet)
set_tests_properties(Examples.TrainConvnet PROPERTIES ENVIRONMENT ${own_cache})
