# Each dependency is the system's if there is one, and else a pinned release from its makers.

find_package(Threads REQUIRED)

# Unpacks a GitHub release into `sources`, or stops and says how to get the package.
function(rabbet_fetch repository tag package sources)
  cmake_path(GET repository FILENAME name)
  set(folder "${PROJECT_BINARY_DIR}/deps/${name}-${tag}")
  if(NOT EXISTS "${folder}")
    message(STATUS "Fetching ${name} ${tag}")
    file(DOWNLOAD "https://github.com/${repository}/archive/${tag}.tar.gz" "${folder}.tar.gz"
      TLS_VERIFY ON INACTIVITY_TIMEOUT 20 STATUS status)
    list(POP_FRONT status code)
    if(NOT code EQUAL 0)
      message(FATAL_ERROR "${name} is not installed, and fetching it failed: ${status}.\n"
        "Run `make deps`, which installs ${package} and the other system packages.")
    endif()
    file(ARCHIVE_EXTRACT INPUT "${folder}.tar.gz" DESTINATION "${folder}.part")
    file(GLOB top "${folder}.part/*")
    file(RENAME "${top}" "${folder}")
  endif()
  set(${sources} "${folder}" PARENT_SCOPE)
endfunction()

# Defines deps::NAME for a library of headers alone, which a release has under `subfolder`.
function(rabbet_headers name header package repository tag subfolder)
  find_path(RABBET_${name}_INCLUDE "${header}" PATH_SUFFIXES ${name} CMAKE_FIND_ROOT_PATH_BOTH)
  set(folder "${RABBET_${name}_INCLUDE}")
  if(NOT folder)
    rabbet_fetch(${repository} ${tag} ${package} sources)
    set(folder "${sources}/${subfolder}")
  endif()
  add_library(deps::${name} INTERFACE IMPORTED)
  target_include_directories(deps::${name} INTERFACE "${folder}")
endfunction()

# Builds a release as a static library, with the options after `package` turned off.
function(rabbet_build repository tag package)
  rabbet_fetch(${repository} ${tag} ${package} sources)
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  set(CMAKE_POLICY_VERSION_MINIMUM 3.5)
  foreach(option BUILD_SHARED_LIBS BUILD_TESTING ${ARGN})
    set(${option} OFF)
  endforeach()
  add_subdirectory("${sources}" "${sources}.build" EXCLUDE_FROM_ALL)
endfunction()

# Defines deps::NAME for a C library, whose CMake target has that name too.
function(rabbet_library name package repository tag)
  find_library(RABBET_${name}_LIBRARY ${name})
  find_path(RABBET_${name}_INCLUDE ${name}.h)
  add_library(deps::${name} INTERFACE IMPORTED)
  if(RABBET_${name}_LIBRARY AND RABBET_${name}_INCLUDE)
    target_link_libraries(deps::${name} INTERFACE "${RABBET_${name}_LIBRARY}")
    target_include_directories(deps::${name} INTERFACE "${RABBET_${name}_INCLUDE}")
  else()
    rabbet_build(${repository} ${tag} ${package} ${ARGN})
    target_link_libraries(deps::${name} INTERFACE ${name})
  endif()
endfunction()

find_package(fmt 8 QUIET)
if(NOT fmt_FOUND)
  rabbet_build(fmtlib/fmt 9.1.0 libfmt-dev FMT_INSTALL)
endif()
rabbet_headers(hwy hwy/highway.h libhwy-dev google/highway 1.0.3 .)
rabbet_headers(json nlohmann/json.hpp nlohmann-json3-dev nlohmann/json v3.11.2 single_include)
rabbet_headers(protozero protozero/pbf_reader.hpp libprotozero-dev mapbox/protozero v1.7.1 include)
rabbet_headers(flatbuffers flatbuffers/flatbuffers.h libflatbuffers-dev google/flatbuffers v2.0.8 include)
rabbet_headers(opencl CL/cl.h opencl-c-headers KhronosGroup/OpenCL-Headers v2023.02.06 .)
rabbet_library(zip libzip-dev nih-at/libzip v1.10.1
  ENABLE_COMMONCRYPTO ENABLE_GNUTLS ENABLE_MBEDTLS ENABLE_OPENSSL ENABLE_BZIP2 ENABLE_LZMA ENABLE_ZSTD
  BUILD_TOOLS BUILD_REGRESS BUILD_OSSFUZZ BUILD_EXAMPLES BUILD_DOC LIBZIP_DO_INSTALL)

if(RABBET_COMMAND)
  rabbet_headers(cli11 CLI/CLI.hpp libcli11-dev CLIUtils/CLI11 v2.1.2 include)
  rabbet_headers(stb stb_image.h libstb-dev nothings/stb 8b5f1f37b5b75829fc72d38e7b5d4bcbf8a26d55 .)
  rabbet_library(sndfile libsndfile1-dev libsndfile/libsndfile 1.2.2
    ENABLE_EXTERNAL_LIBS ENABLE_MPEG ENABLE_CPACK ENABLE_PACKAGE_CONFIG BUILD_PROGRAMS BUILD_EXAMPLES)
endif()

if(RABBET_TESTS)
  find_package(GTest QUIET)
  if(NOT GTest_FOUND)
    rabbet_build(google/googletest v1.14.0 libgtest-dev BUILD_GMOCK INSTALL_GTEST)
  endif()
endif()
