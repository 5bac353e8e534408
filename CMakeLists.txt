cmake_minimum_required(VERSION 3.22)
project(rabbet VERSION 0.1.0 LANGUAGES C CXX)

option(RABBET_COMMAND "Build the rabbet command" ON)
option(RABBET_TESTS "Build the C++ tests" OFF)
option(RABBET_PYTHON "Build the Python module" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# The hot loops are written with explicit vectors, so -O3 would only make the library larger.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

include(cmake/dependencies.cmake)

# What every source of the project is compiled with.
add_library(rabbet_internal INTERFACE)
target_include_directories(rabbet_internal INTERFACE include src "${PROJECT_BINARY_DIR}/generated")
target_link_libraries(rabbet_internal INTERFACE fmt::fmt Threads::Threads ${CMAKE_DL_LIBS}
  deps::hwy deps::json deps::protozero deps::flatbuffers deps::opencl deps::zip)

# One object library for each folder of src/, so that a part can be built alone.
add_library(rabbet_parts INTERFACE)
foreach(part base ir formats passes plan backend runtime)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "src/${part}/*.cpp")
  list(FILTER sources EXCLUDE REGEX "/src/backend/cpu/simd/")
  if(sources)
    add_library(rabbet_${part} OBJECT ${sources})
    target_link_libraries(rabbet_${part} PRIVATE rabbet_internal)
    target_sources(rabbet_parts INTERFACE $<TARGET_OBJECTS:rabbet_${part}>)
  endif()
endforeach()
target_link_libraries(rabbet_parts INTERFACE rabbet_internal)
if(TARGET rabbet_runtime)
  target_compile_definitions(rabbet_runtime PRIVATE RABBET_VERSION="${PROJECT_VERSION}")
endif()

add_library(rabbet SHARED)
add_library(rabbet::rabbet ALIAS rabbet)
target_link_libraries(rabbet PRIVATE rabbet_parts)
target_include_directories(rabbet PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")

if(RABBET_PYTHON)
  add_subdirectory(python)
endif()
if(RABBET_TESTS)
  add_subdirectory(tests/cpp)
endif()
