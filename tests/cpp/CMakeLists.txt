find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(fusile_tests ${test_sources})
# Tests spend their time in the library, and compile three times faster unoptimised.
target_compile_options(fusile_tests PRIVATE -O0)
target_link_libraries(fusile_tests PRIVATE fusile_objects GTest::gtest_main)
gtest_discover_tests(fusile_tests DISCOVERY_MODE PRE_TEST)

# It sees only the public interface, and fails unless the network learns.
add_executable(train_convnet ${PROJECT_SOURCE_DIR}/examples/train_convnet.cpp)
target_link_libraries(train_convnet PRIVATE fusile)
add_test(NAME Examples.TrainConvnet COMMAND train_convnet)
set_tests_properties(Examples.TrainConvnet PROPERTIES ENVIRONMENT FUSILE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/kernels)
