# The standard headers that most sources include, compiled once. It saves a third of a release build.
set(common_headers <algorithm> <array> <atomic> <cmath> <cstring> <functional> <map> <memory> <mutex>
  <numeric> <optional> <set> <span> <string> <unordered_map> <variant> <vector>)
# `make test-arm` hardly optimises, so nearly all its time would go to headers.
if(CMAKE_BUILD_TYPE STREQUAL Emulated)
  list(APPEND common_headers <base/error.h> <ir/ops.h> <ir/evaluate.h> <backend/backend.h>)
endif()
if(CMAKE_BUILD_TYPE MATCHES "^(Release|Emulated)$" OR RABBET_SANITIZE)
  target_precompile_headers(rabbet_base PRIVATE ${common_headers})
  if(RABBET_SANITIZE MATCHES fuzzer)
    # Clang leaves the header's inline functions to one source.
    target_precompile_headers(rabbet_base PRIVATE tests/fuzz/precompiled.h)
    target_compile_options(rabbet_base PRIVATE -fpch-codegen)
    set_source_files_properties(src/base/error.cpp PROPERTIES COMPILE_OPTIONS "-Xclang;-building-pch-with-obj")
  endif()
  foreach(part ir formats passes plan backend compile runtime report c)
    target_precompile_headers(rabbet_${part} REUSE_FROM rabbet_base)
  endforeach()
endif()
