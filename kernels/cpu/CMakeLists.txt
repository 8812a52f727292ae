find_package(hwy REQUIRED GLOBAL)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(vector_targets Avx512Bf16 Avx512Vnni Avx512 Avx2)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(vector_targets NeonDot Neon)
endif()
set(KVKEEP_CPU_TARGETS ${vector_targets} Portable CACHE STRING
  "The instruction sets to compile the CPU kernels for, best first")

# Adds the sources in ARGN to `name`, compiled once for each target: see simd.h.
function(kvkeep_simd_sources name)
  foreach(target ${KVKEEP_CPU_TARGETS})
    string(TOLOWER ${target} lower)
    string(TOUPPER ${target} upper)
    add_library(${name}_${lower} OBJECT ${ARGN})
    # Apart, so that what is inlined in one kernel does not depend on the others.
    set_target_properties(${name}_${lower} PROPERTIES UNITY_BUILD OFF)
    target_link_libraries(${name}_${lower} PRIVATE kvkeep_kernels hwy::hwy)
    target_compile_definitions(${name}_${lower} PRIVATE
      KV_TARGET=${lower} KV_TARGET_ID=k${target} KV_TARGET_${upper})
    target_sources(${name} PRIVATE $<TARGET_OBJECTS:${name}_${lower}>)
    # Tools that read the compile commands see each file once, for the best target.
    if(NOT KVKEEP_CPU_TARGETS MATCHES "^${target}(;|$)")
      set_target_properties(${name}_${lower} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    endif()
    # GCC before 12.3 miscompiles Highway's emulated vectors under strict aliasing.
    if(target STREQUAL Portable)
      target_compile_options(${name}_${lower} PRIVATE -O2 -fno-strict-aliasing)
    endif()
  endforeach()
  list(TRANSFORM KVKEEP_CPU_TARGETS PREPEND Target::k OUTPUT_VARIABLE ids)
  list(JOIN ids , ids)
  target_compile_definitions(${name} PRIVATE KV_COMPILED_TARGETS=${ids})
endfunction()

# These are compiled once, and every other source once for each target.
set(common device.cc memory.cc)
file(GLOB simd CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
list(REMOVE_ITEM simd ${common})

add_library(kvkeep_cpu STATIC ${common})
target_link_libraries(kvkeep_cpu PUBLIC kvkeep_kernels PRIVATE hwy::hwy)
kvkeep_simd_sources(kvkeep_cpu ${simd})
