file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(NOT RABBET_ONNX OR NOT RABBET_TFLITE)
  list(FILTER sources EXCLUDE REGEX operator_docs_test)
endif()
add_executable(rabbet_tests ${sources})
target_link_libraries(rabbet_tests PRIVATE rabbet_parts GTest::gtest_main)
if(CMAKE_BUILD_TYPE MATCHES "^(Release|Emulated)$")
  # The time goes to building these tests, and to the library's code when they run.
  target_compile_options(rabbet_tests PRIVATE -Og)
  target_precompile_headers(rabbet_tests PRIVATE cpu_case.h)
endif()

# The library as it is with every optional format and backend left out.
list(TRANSFORM registries PREPEND "${PROJECT_SOURCE_DIR}/")
string(REPLACE / [/_] optional "(${folders_ONNX}|${folders_TFLITE}|${folders_GPU}|rabbet_registries)")
add_library(rabbet_bare SHARED ${registries}
  "$<FILTER:$<TARGET_PROPERTY:rabbet_parts,INTERFACE_SOURCES>,EXCLUDE,${optional}>")
target_link_libraries(rabbet_bare PRIVATE rabbet_internal)
target_link_options(rabbet_bare PRIVATE LINKER:--no-undefined)
set_property(SOURCE model_plans_test.cpp operator_docs_test.cpp
  PROPERTY COMPILE_DEFINITIONS RABBET_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
