# The vector routines are written once and compiled once for each instruction set. Highway turns
# the set on by pragma, so that no inline function of the standard library is compiled for it.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(RABBET_ISAS neon CACHE STRING "The instruction sets to compile kernels for")
else()
  set(RABBET_ISAS sse4 avx2 avx512 CACHE STRING "The instruction sets to compile kernels for")
endif()
set(highway_sse4 HWY_SSE4)
set(highway_avx2 HWY_AVX2)
set(highway_avx512 HWY_AVX3)
set(highway_neon HWY_NEON)

if(NOT RABBET_SANITIZE)
  set(kernel_level -O2)
endif()
# Left to join neighbouring fields in vectors, GCC loads what two stores have just written, and that
# load waits for every store before it.
set(scalar_fields -fno-tree-slp-vectorize)
target_compile_options(rabbet_backend PRIVATE ${scalar_fields})
file(GLOB sources CONFIGURE_DEPENDS src/backend/cpu/simd/*.cpp)
foreach(isa ${RABBET_ISAS})
  add_library(rabbet_${isa} OBJECT ${sources})
  rabbet_unite(rabbet_${isa})
  target_link_libraries(rabbet_${isa} PRIVATE rabbet_internal)
  target_compile_definitions(rabbet_${isa} PRIVATE RABBET_ISA=${isa}
    HWY_BASELINE_TARGETS=${highway_${isa}} HWY_COMPILE_ONLY_STATIC HWY_DISABLE_PCLMUL_AES
    HWY_IS_DEBUG_BUILD=0)  # Its assertions need its library, and only the headers are used.
  # A row's tail must round like its body, so products and sums are fused only where written so.
  target_compile_options(rabbet_${isa} PRIVATE ${kernel_level} -ffp-contract=off -fno-math-errno)
  # Or a short loop's speed would depend on where the linker puts its function, by up to 40%.
  target_compile_options(rabbet_${isa} PRIVATE -falign-functions=64 ${scalar_fields})
  # The routines neither throw nor call what does, so they need no unwind tables.
  target_compile_options(rabbet_${isa} PRIVATE
    "$<$<CONFIG:Release>:-fno-exceptions;-fno-asynchronous-unwind-tables>")
  target_sources(rabbet_parts INTERFACE $<TARGET_OBJECTS:rabbet_${isa}>)
  string(TOUPPER ${isa} name)
  target_compile_definitions(rabbet_backend PRIVATE RABBET_HAS_${name})
endforeach()
