# The standard headers that most sources include, compiled once. It saves a third of a release build.
set(headers <algorithm> <array> <atomic> <cmath> <cstring> <functional> <map> <memory> <mutex>
  <numeric> <optional> <set> <span> <string> <unordered_map> <variant> <vector>)
# `make test-arm` builds without optimising, so nearly all its time would go to headers.
if(CMAKE_BUILD_TYPE STREQUAL Emulated)
  list(APPEND headers <base/error.h> <ir/ops.h> <ir/evaluate.h> <backend/backend.h>)
endif()
if(CMAKE_BUILD_TYPE MATCHES "^(Release|Emulated)$")
  target_precompile_headers(rabbet_base PRIVATE ${headers})
  foreach(part ir formats passes plan backend runtime)
    target_precompile_headers(rabbet_${part} REUSE_FROM rabbet_base)
  endforeach()
endif()
