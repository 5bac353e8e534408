file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
# The library does not export its packer, so `rabbet pack` has its own build of it.
file(GLOB packer CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/plan/packer/*.cpp")
list(FILTER packer EXCLUDE REGEX packer.cpp)
add_executable(rabbet_command ${sources} ${packer})
target_include_directories(rabbet_command PRIVATE . ../src)
target_link_libraries(rabbet_command PRIVATE rabbet fmt::fmt deps::cli11 deps::json deps::sndfile deps::stb deps::zip)
set_target_properties(rabbet_command PROPERTIES
  OUTPUT_NAME rabbet RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
# Its loop measures the processor's peak, so it must be fused and optimised in every build.
set_source_files_properties(commands/measurements.cpp PROPERTIES
  COMPILE_OPTIONS "-O2;-ffp-contract=fast")
rabbet_unite(rabbet_command)
