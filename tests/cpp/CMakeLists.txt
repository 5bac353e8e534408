file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(NOT RABBET_ONNX OR NOT RABBET_TFLITE)
  list(FILTER sources EXCLUDE REGEX operator_docs_test)
endif()
if(NOT RABBET_LANGUAGE)
  list(FILTER sources EXCLUDE REGEX "/language[^/]*$")
endif()
add_executable(rabbet_tests ${sources})
target_link_libraries(rabbet_tests PRIVATE rabbet_parts GTest::gtest_main)
target_compile_definitions(rabbet_tests PRIVATE RABBET_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
if(CMAKE_BUILD_TYPE STREQUAL Release)
  # The time goes to building these tests, and to the library's code when they run.
  target_compile_options(rabbet_tests PRIVATE -Og)
endif()
rabbet_unite(rabbet_tests)

# The library with every optional format and backend left out of its registries. The objects for
# language models stay, since the C API is compiled as one with its calls to them.
list(TRANSFORM registries PREPEND "${PROJECT_SOURCE_DIR}/")
string(REPLACE / [/_] optional "(${folders_ONNX}|${folders_TFLITE}|${folders_GPU}|rabbet_registries)")
add_library(rabbet_bare SHARED ${registries}
  "$<FILTER:$<TARGET_PROPERTY:rabbet_parts,INTERFACE_SOURCES>,EXCLUDE,${optional}>")
target_link_libraries(rabbet_bare PRIVATE rabbet_internal)
target_link_options(rabbet_bare PRIVATE LINKER:--no-undefined)
