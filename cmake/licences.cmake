# A wheel carries the licences of the code that is compiled into it. Those of the shared libraries
# that `make wheel` bundles are added by tools/licences.py.

# Takes them from a release's `sources` or, if that is empty, from Debian's package.
function(rabbet_licence package sources)
  if(sources)
    file(GLOB files LIST_DIRECTORIES false "${sources}/LICEN[CS]E*" "${sources}/COPYING*")
  else()
    file(GLOB files "/usr/share/doc/${package}/copyright")
  endif()
  string(REGEX REPLACE "-dev$" "" name ${package})
  rabbet_install_licence(${name} ${files})
endfunction()

function(rabbet_install_licence name)
  if(SKBUILD AND ARGN)
    install(FILES ${ARGN} DESTINATION "${SKBUILD_METADATA_DIR}/licenses/${name}")
  elseif(SKBUILD)
    message(WARNING "Found no licence of ${name}: add it before you pass this wheel on.")
  endif()
endfunction()

# For what the module takes from Python packages.
function(rabbet_python_licences)
  foreach(name nanobind numpy)
    execute_process(OUTPUT_VARIABLE file COMMAND_ERROR_IS_FATAL ANY COMMAND "${Python_EXECUTABLE}" -c [[
import importlib.metadata, sys
files = [file for file in importlib.metadata.files(sys.argv[1]) if file.name.startswith("LICENSE")]
print(min(files, key=lambda file: (".dist-info" not in str(file), len(file.parts))).locate(), end="")
]] ${name})
    rabbet_install_licence(${name} "${file}")
  endforeach()
  # nanobind brings this one, whose licence is the first comment of its header.
  file(READ "${NB_DIR}/ext/robin_map/include/tsl/robin_map.h" header)
  string(FIND "${header}" "#ifndef" length)
  string(SUBSTRING "${header}" 0 ${length} comment)
  file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/robin-map/LICENSE" "${comment}")
  rabbet_install_licence(robin-map "${CMAKE_CURRENT_BINARY_DIR}/robin-map/LICENSE")
endfunction()
