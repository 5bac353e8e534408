cmake_minimum_required(VERSION 3.22)
project(rabbet VERSION 0.1.0 LANGUAGES C CXX)

option(RABBET_ONNX "Read ONNX models" ON)
option(RABBET_TFLITE "Read TFLite, circle and nnpackage models" ON)
option(RABBET_LANGUAGE "Read language models, and turn text into tokens and back" ON)
option(RABBET_GPU "Build the OpenCL and CUDA backends" ON)
option(RABBET_COMMAND "Build the rabbet command" ON)
option(RABBET_TESTS "Build the C++ tests" OFF)
option(RABBET_PYTHON "Build the Python module" OFF)
option(RABBET_UNITY "Compile the sources of each folder as one" ON)
set(RABBET_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# The hot loops are written with explicit vectors, so -O3 would only make the library larger.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
# For `make test-arm`. It compiles sooner than -O0, which emits every inline function.
set(CMAKE_CXX_FLAGS_EMULATED -Og)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
add_compile_options("$<$<CONFIG:Release>:-ffunction-sections;-fdata-sections>")
add_link_options(LINKER:--as-needed "$<$<CONFIG:Release>:LINKER:--gc-sections>")

include(cmake/dependencies.cmake)
if(RABBET_SANITIZE)
  include(cmake/sanitize.cmake)
endif()

# What every source of the project is compiled with.
add_library(rabbet_internal INTERFACE)
target_include_directories(rabbet_internal INTERFACE include src)
target_link_libraries(rabbet_internal INTERFACE fmt::fmt Threads::Threads ${CMAKE_DL_LIBS} deps::hwy deps::json
  $<TARGET_NAME_IF_EXISTS:deps::protozero> $<TARGET_NAME_IF_EXISTS:deps::flatbuffers>
  $<TARGET_NAME_IF_EXISTS:deps::opencl> $<TARGET_NAME_IF_EXISTS:deps::zip>
  $<TARGET_NAME_IF_EXISTS:deps::pcre2-8> $<TARGET_NAME_IF_EXISTS:deps::utf8proc>
  $<TARGET_NAME_IF_EXISTS:deps::re2>)
# Nothing asks an object for its type, yet each lambda in a std::function would carry its name.
# Only Error must have one, for its users; and the sanitizers check them all.
if(NOT RABBET_SANITIZE)
  target_compile_options(rabbet_internal INTERFACE -fno-rtti)
  set_source_files_properties(src/base/error.cpp PROPERTIES COMPILE_OPTIONS -frtti SKIP_PRECOMPILE_HEADERS ON)
endif()

# The folders that each option builds. Only the registries and the quantizer know which of them are there.
set(folders_ONNX formats/onnx|formats/decoder/exported)
set(folders_TFLITE formats/tflite|formats/package)
set(folders_LANGUAGE formats/gguf|formats/decoder|formats/encoder|language|tune/language)
set(folders_GPU backend/gpu)
set(registries src/backend/registry.cpp src/formats/registry.cpp)
set(left_out "backend/cpu/simd/|(backend|formats)/registry")
add_library(rabbet_registries OBJECT ${registries})
foreach(option ONNX TFLITE LANGUAGE GPU)
  if(RABBET_${option})
    target_compile_definitions(rabbet_registries PRIVATE RABBET_HAS_${option})
  else()
    string(APPEND left_out "|(${folders_${option}})/")
  endif()
endforeach()

# One object library for each folder of src/, so that a part can be built alone.
include(cmake/unity.cmake)
set(parts base ir ops formats passes plan backend compile runtime report tune c)
if(RABBET_LANGUAGE)
  list(APPEND parts language)
else()
  string(APPEND left_out "|c/language")
endif()
if(RABBET_LANGUAGE OR RABBET_ONNX)
  list(APPEND parts text)
endif()
foreach(part ${parts})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "src/${part}/*.cpp")
  list(FILTER sources EXCLUDE REGEX "/src/(${left_out})")
  add_library(rabbet_${part} OBJECT ${sources})
  rabbet_unite(rabbet_${part})
endforeach()
add_library(rabbet_parts INTERFACE)
# GCC would inline the containers' copying and freeing everywhere, and give the cold half of a function
# an unwind table of its own. That is a fifth of the code outside the vector routines.
set(compact --param=max-inline-insns-single=15 -fno-reorder-blocks-and-partition)
foreach(part ${parts} registries)
  target_link_libraries(rabbet_${part} PRIVATE rabbet_internal)
  target_compile_options(rabbet_${part} PRIVATE "$<$<AND:$<CONFIG:Release>,$<CXX_COMPILER_ID:GNU>>:${compact}>")
  target_sources(rabbet_parts INTERFACE $<TARGET_OBJECTS:rabbet_${part}>)
endforeach()
target_link_libraries(rabbet_parts INTERFACE rabbet_internal)
include(cmake/simd.cmake)

# The headers of others that most units include, compiled once.
target_precompile_headers(rabbet_base PRIVATE <algorithm> <array> <atomic> <chrono> <cmath> <cstring>
  <deque> <functional> <map> <memory> <mutex> <numeric> <optional> <set> <span> <string>
  <unordered_map> <variant> <vector> <fmt/format.h>)
foreach(part ${parts})
  if(NOT part STREQUAL base)
    target_precompile_headers(rabbet_${part} REUSE_FROM rabbet_base)
  endif()
endforeach()
if(RABBET_LANGUAGE)
  target_compile_definitions(rabbet_tune PRIVATE RABBET_HAS_LANGUAGE)
endif()
target_compile_definitions(rabbet_runtime PRIVATE RABBET_VERSION="${PROJECT_VERSION}")

add_library(rabbet SHARED)
add_library(rabbet::rabbet ALIAS rabbet)
target_link_libraries(rabbet PRIVATE rabbet_parts)
target_include_directories(rabbet PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_compile_features(rabbet INTERFACE cxx_std_20)
target_link_options(rabbet PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map")
# Templates leave many functions with the same code, which gold folds into one.
include(CheckLinkerFlag)
set(folding -fuse-ld=gold LINKER:--icf=safe)
check_linker_flag(CXX "${folding}" RABBET_FOLDS_CODE)
if(RABBET_FOLDS_CODE)
  target_link_options(rabbet PRIVATE "$<$<CONFIG:Release>:${folding}>")
  # Without RTTI, objects hold copies of the standard exceptions' type information. Gold exports those
  # that fmt refers to, whatever the map says, unless it has met their own library first.
  target_link_options(rabbet PRIVATE $<$<CXX_COMPILER_ID:GNU>:-lstdc++>)
endif()
set_target_properties(rabbet PROPERTIES LINK_DEPENDS "${PROJECT_SOURCE_DIR}/cmake/exports.map")

if(RABBET_COMMAND)
  add_subdirectory(cli)
endif()
if(RABBET_PYTHON)
  add_subdirectory(python)
endif()
if(RABBET_TESTS)
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/programs)
endif()
if(RABBET_SANITIZE MATCHES fuzzer)
  add_subdirectory(tests/fuzz)
endif()
include(cmake/install.cmake)
