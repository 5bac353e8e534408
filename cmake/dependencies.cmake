# Each dependency is the system's if there is one, and else a pinned release from its makers,
# with the SHA-256 of its archive. The command's libraries for media come only from the system.

include(cmake/fetch.cmake)
include(cmake/licences.cmake)

find_package(Threads REQUIRED)

# Defines deps::NAME for a library of headers alone, which a release has under `subfolder`.
function(rabbet_headers name header package repository tag subfolder sha256)
  find_path(RABBET_${name}_INCLUDE "${header}" PATH_SUFFIXES ${name} CMAKE_FIND_ROOT_PATH_BOTH)
  set(folder "${RABBET_${name}_INCLUDE}")
  set(sources "")
  if(NOT folder)
    rabbet_fetch(${repository} ${tag} ${sha256} ${package} sources)
    set(folder "${sources}/${subfolder}")
  endif()
  rabbet_licence(${package} "${sources}")
  add_library(deps::${name} INTERFACE IMPORTED)
  target_include_directories(deps::${name} INTERFACE "${folder}")
endfunction()

# Builds a release as a static library, with the options after `sha256` turned off.
function(rabbet_build repository tag package sha256)
  rabbet_fetch(${repository} ${tag} ${sha256} ${package} sources)
  rabbet_licence(${package} "${sources}")
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  set(CMAKE_POLICY_VERSION_MINIMUM 3.5)
  foreach(option BUILD_SHARED_LIBS BUILD_TESTING ${ARGN})
    set(${option} OFF)
  endforeach()
  add_subdirectory("${sources}" "${PROJECT_BINARY_DIR}/deps/${package}.build" EXCLUDE_FROM_ALL)
endfunction()

# Defines deps::NAME for a compiled library. A release builds it as `target`.
function(rabbet_library name header target package repository tag sha256)
  find_library(RABBET_${name}_LIBRARY ${name})
  find_path(RABBET_${name}_INCLUDE ${header})
  add_library(deps::${name} INTERFACE IMPORTED)
  if(RABBET_${name}_LIBRARY AND RABBET_${name}_INCLUDE)
    target_link_libraries(deps::${name} INTERFACE "${RABBET_${name}_LIBRARY}")
    target_include_directories(deps::${name} INTERFACE "${RABBET_${name}_INCLUDE}")
  else()
    rabbet_build(${repository} ${tag} ${package} ${sha256} ${ARGN})
    target_link_libraries(deps::${name} INTERFACE ${target})
  endif()
endfunction()

# Defines deps::NAME for a C library of the command that must be installed. It is the first of the
# files after `package` that there is, or else the usual one.
function(rabbet_system_library name header package)
  find_library(RABBET_${name}_LIBRARY NAMES ${ARGN} ${name})
  find_path(RABBET_${name}_INCLUDE ${header})
  if(NOT RABBET_${name}_LIBRARY OR NOT RABBET_${name}_INCLUDE)
    message(FATAL_ERROR "lib${name} is not installed, and the command needs it.\n"
      "Run `make deps`, which installs ${package} and the other system packages, or set RABBET_COMMAND=OFF.")
  endif()
  add_library(deps::${name} INTERFACE IMPORTED)
  target_link_libraries(deps::${name} INTERFACE "${RABBET_${name}_LIBRARY}")
  target_include_directories(deps::${name} INTERFACE "${RABBET_${name}_INCLUDE}")
endfunction()

find_package(fmt 8 QUIET)
find_file(RABBET_fmt_HEADER fmt/format.h CMAKE_FIND_ROOT_PATH_BOTH)
if(NOT fmt_FOUND AND CMAKE_CROSSCOMPILING AND RABBET_fmt_HEADER)
  # The host's headers hold the whole library. Compile it once, not in every file that formats.
  file(CONFIGURE OUTPUT fmt.cpp CONTENT "#define FMT_HEADER_ONLY\n#include <fmt/format.h>\n")
  add_library(fmt STATIC "${PROJECT_BINARY_DIR}/fmt.cpp")
  target_compile_options(fmt PRIVATE -fkeep-inline-functions -fno-inline)
  add_library(fmt::fmt ALIAS fmt)
elseif(NOT fmt_FOUND)
  rabbet_build(fmtlib/fmt 9.1.0 libfmt-dev
    5dea48d1fcddc3ec571ce2058e13910a0d4a6bab4cc09a809d8b1dd1c88ae6f2 FMT_INSTALL)
else()
  rabbet_licence(libfmt-dev "")
endif()
rabbet_headers(hwy hwy/highway.h libhwy-dev google/highway 1.0.3 .
  566fc77315878473d9a6bd815f7de78c73734acdcb745c3dde8579560ac5440e)
rabbet_headers(json nlohmann/json.hpp nlohmann-json3-dev nlohmann/json v3.11.2 single_include
  d69f9deb6a75e2580465c6c4c5111b89c4dc2fa94e3a85fcd2ffcd9a143d9273)
if(RABBET_ONNX)
  rabbet_headers(protozero protozero/pbf_reader.hpp libprotozero-dev mapbox/protozero v1.7.1 include
    27e0017d5b3ba06d646a3ec6391d5ccc8500db821be480aefd2e4ddc3de5ff99)
  rabbet_library(re2 re2/re2.h re2 libre2-dev google/re2 2022-06-01
    f89c61410a072e5cbcf8c27e3a778da7d6fd2f2b5b1445cd4f4508bee946ab0f RE2_BUILD_TESTING)
endif()
if(RABBET_TFLITE)
  rabbet_headers(flatbuffers flatbuffers/flatbuffers.h libflatbuffers-dev google/flatbuffers v2.0.8 include
    f97965a727d26386afaefff950badef2db3ab6af9afe23ed6d94bfb65f95f37e)
endif()
if(RABBET_LANGUAGE)
  set(PCRE2_SUPPORT_JIT ON CACHE BOOL "Compile the patterns that split text to machine code")
  rabbet_library(pcre2-8 pcre2.h pcre2-8-static libpcre2-dev PCRE2Project/pcre2 pcre2-10.42
    a8e52a9bd1bca8f51c5c24823adc2a99acb12288e289a6507090c1a4a4815010
    PCRE2_BUILD_PCRE2GREP PCRE2_BUILD_TESTS PCRE2_SHOW_REPORT)
endif()
if(RABBET_LANGUAGE OR RABBET_ONNX)
  rabbet_library(utf8proc utf8proc.h utf8proc libutf8proc-dev JuliaStrings/utf8proc v2.8.0
    a0a60a79fe6f6d54e7d411facbfcc867a6e198608f2cd992490e46f04b1bcecc UTF8PROC_INSTALL)
endif()
if(RABBET_GPU)
  rabbet_headers(opencl CL/cl.h opencl-c-headers KhronosGroup/OpenCL-Headers v2023.02.06 .
    464d1b04a5e185739065b2d86e4cebf02c154c416d63e6067a5060d7c053c79a)
endif()
if(RABBET_TFLITE OR RABBET_COMMAND)
  rabbet_library(zip zip.h zip libzip-dev nih-at/libzip v1.10.1
    d56d857d1c3ad4a7f3a4c01a51c6a6e5530e35ab93503f62276e8ba2b306186a
    ENABLE_COMMONCRYPTO ENABLE_GNUTLS ENABLE_MBEDTLS ENABLE_OPENSSL ENABLE_BZIP2 ENABLE_LZMA ENABLE_ZSTD
    BUILD_TOOLS BUILD_REGRESS BUILD_OSSFUZZ BUILD_EXAMPLES BUILD_DOC LIBZIP_DO_INSTALL)
endif()
if(RABBET_COMMAND)
  rabbet_headers(cli11 CLI/CLI.hpp libcli11-dev CLIUtils/CLI11 v2.1.2 include
    26291377e892ba0e5b4972cdfd4a2ab3bf53af8dac1f4ea8fe0d1376b625c8cb)
  rabbet_headers(stb stb_image.h libstb-dev nothings/stb 8b5f1f37b5b75829fc72d38e7b5d4bcbf8a26d55 .
    c47cf5abe21e1d620afccd159c23fe71dfa86eb270015a7646a4f79e9bfd5503)
  rabbet_system_library(jpeg jpeglib.h libjpeg-dev)
  rabbet_system_library(webp webp/decode.h libwebp-dev)
  rabbet_system_library(webpdemux webp/demux.h libwebp-dev)
  rabbet_system_library(z zlib.h zlib1g-dev)
  rabbet_system_library(sndfile sndfile.h libsndfile1-dev)
  rabbet_system_library(mpg123 mpg123.h libmpg123-dev)
  rabbet_system_library(soxr soxr.h libsoxr-dev)
  # Debian's shared libtiff would bring libjbig, and so the GPL, into the wheel. The static one can
  # be linked without it: see cli/io/decoders/tiff.cpp.
  rabbet_system_library(tiff tiffio.h libtiff-dev libtiff.a)
  if(RABBET_tiff_LIBRARY MATCHES "\\.a$")
    find_package(PkgConfig REQUIRED)
    pkg_check_modules(tiff REQUIRED QUIET libtiff-4)
    list(REMOVE_ITEM tiff_STATIC_LIBRARIES tiff jbig Lerc)
    target_link_libraries(deps::tiff INTERFACE ${tiff_STATIC_LIBRARIES})
    target_compile_definitions(deps::tiff INTERFACE RABBET_STATIC_TIFF)
    rabbet_licence(libtiff-dev "")
  endif()
endif()

if(RABBET_TESTS)
  find_package(GTest QUIET)
  if(NOT GTest_FOUND)
    rabbet_build(google/googletest v1.14.0 libgtest-dev
      8ad598c73ad796e0d8280b082cebd82a630d73e73cd3c70057938a6501bba5d7 BUILD_GMOCK INSTALL_GTEST)
  endif()
endif()
