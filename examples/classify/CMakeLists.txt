# A project of its own, which finds an installed Fusile:
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=<prefix> && cmake --build build
cmake_minimum_required(VERSION 3.24)
project(classify LANGUAGES CXX)

find_package(fusile 0.1 REQUIRED)
add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE fusile::fusile)
