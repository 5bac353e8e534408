file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(rabbet_command ${sources})
target_link_libraries(rabbet_command PRIVATE rabbet fmt::fmt deps::cli11 deps::json deps::sndfile deps::stb deps::zip)
set_target_properties(rabbet_command PROPERTIES
  OUTPUT_NAME rabbet RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
# Its loop measures the processor's peak, so it must be fused and optimised in every build.
set_source_files_properties(machine.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")
