# The standard headers that most sources include, compiled once. It saves a third of a release build.
if(CMAKE_BUILD_TYPE STREQUAL Release)
  target_precompile_headers(rabbet_base PRIVATE <algorithm> <array> <atomic> <cmath> <cstring>
    <functional> <map> <memory> <mutex> <numeric> <optional> <set> <span> <string> <unordered_map>
    <variant> <vector>)
  foreach(part ir formats passes plan backend runtime)
    target_precompile_headers(rabbet_${part} REUSE_FROM rabbet_base)
  endforeach()
endif()
