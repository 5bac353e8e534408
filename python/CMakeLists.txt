find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(RABBET_LANGUAGE)
  add_compile_definitions(RABBET_HAS_LANGUAGE)
else()
  list(FILTER sources EXCLUDE REGEX "/language[^/]*$")
endif()
nanobind_add_module(rabbet_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
rabbet_unite(rabbet_python)
target_include_directories(rabbet_python PRIVATE ../src)
target_link_libraries(rabbet_python PRIVATE rabbet Python::NumPy)
# For daemon_threads.cpp.
target_link_options(rabbet_python PRIVATE LINKER:--wrap=__gxx_personality_v0)
if(SKBUILD)
  rabbet_python_licences()
endif()

# The build folder's python/ is an importable copy of the package, made of links to its sources.
set(package "${CMAKE_CURRENT_BINARY_DIR}/rabbet")
set_target_properties(rabbet_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY "${package}")
file(MAKE_DIRECTORY "${package}/bin")
file(CREATE_LINK "${PROJECT_BINARY_DIR}/rabbet" "${package}/bin/rabbet" SYMBOLIC)
file(GLOB entries CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/rabbet"
  rabbet/*.py rabbet/*.pyi rabbet/py.typed rabbet/compat rabbet/_chat rabbet/_encoder rabbet/_serve)
foreach(entry ${entries})
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/rabbet/${entry}" "${package}/${entry}" SYMBOLIC)
endforeach()
