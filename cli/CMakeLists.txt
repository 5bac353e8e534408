file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
if(RABBET_LANGUAGE)
  add_compile_definitions(RABBET_HAS_LANGUAGE)
else()
  list(FILTER sources EXCLUDE REGEX "/cli/commands/(generate|language)[^/]*$")
endif()
# The library exports neither its packer nor its JSON writer, so the command has its own build of them.
file(GLOB borrowed CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/plan/packer/*.cpp")
list(FILTER borrowed EXCLUDE REGEX packer.cpp)
list(APPEND borrowed "${PROJECT_SOURCE_DIR}/src/base/json.cpp")
add_executable(rabbet_command ${sources} ${borrowed})
target_include_directories(rabbet_command PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}" ../src)
target_link_libraries(rabbet_command PRIVATE rabbet fmt::fmt deps::cli11 deps::json deps::zip
  deps::stb deps::tiff deps::jpeg deps::webpdemux deps::webp deps::z deps::sndfile deps::mpg123 deps::soxr)
set_target_properties(rabbet_command PROPERTIES
  OUTPUT_NAME rabbet RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
# Its loop measures the processor's peak, so it must be fused and optimised in every build.
set_source_files_properties(commands/measurements.cpp PROPERTIES
  COMPILE_OPTIONS "-O2;-ffp-contract=fast")
rabbet_unite(rabbet_command)
