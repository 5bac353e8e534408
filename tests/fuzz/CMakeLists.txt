# The mutators, and the command's parsers, which are not in the library.
add_library(fuzz_models OBJECT models.cpp mutate_onnx.cpp mutate_tflite.cpp)
add_library(fuzz_command OBJECT
  ../../cli/npy.cpp ../../cli/npz.cpp ../../cli/numbers.cpp ../../cli/pack_csv.cpp ../../cli/text.cpp)
foreach(part models command)
  target_link_libraries(fuzz_${part} PRIVATE rabbet_internal)
endforeach()

add_custom_target(fuzzers)
foreach(name onnx tflite package npy csv)
  add_executable(fuzz_${name} ${name}_fuzzer.cpp)
  target_include_directories(fuzz_${name} PRIVATE ../../cli)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_models fuzz_command rabbet_parts)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
  add_dependencies(fuzzers fuzz_${name})
endforeach()
