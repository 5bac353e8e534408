# cmake -S examples/native -B build/examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build/examples
cmake_minimum_required(VERSION 3.22)
project(rabbet_examples C CXX)

find_package(rabbet REQUIRED)

add_executable(digit digit.c)
target_link_libraries(digit PRIVATE rabbet::rabbet)

add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE rabbet::rabbet)

add_executable(fine_tune fine_tune.cpp)
target_link_libraries(fine_tune PRIVATE rabbet::rabbet)
