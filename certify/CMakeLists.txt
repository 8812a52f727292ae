find_package(Boost REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc)
find_package(ZLIB REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)
kvkeep_library(kvkeep_certify kvkeep_compress Boost::boost ICU::uc ZLIB::ZLIB ${CSV_LIBRARY})
# The time goes to the model, and these files take far longer to optimise than to run.
target_compile_options(kvkeep_certify PRIVATE $<$<CONFIG:Release>:-O1>)

# A certificate holds only for the code that makes a policy's cache and answers from it.
set(policy_patterns
  compress/compact/* compress/quant/* compress/portable/entries.* compress/portable/key_fit.*
  compress/divergence.* compress/parse_number.h compress/policy.* compress/split.h compress/study.*
  kernels/* kernels/*/* kernels/*/*/*
  runtime/forward.* runtime/generate.* runtime/kv_cache.* runtime/rope.* runtime/sampler.*
  runtime/segment.*)
list(TRANSFORM policy_patterns PREPEND ${PROJECT_SOURCE_DIR}/)
file(GLOB policy_code CONFIGURE_DEPENDS ${policy_patterns})
list(FILTER policy_code INCLUDE REGEX "[.](cc|cu|cuh|h)$")
list(SORT policy_code)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/policy_code.cc)
add_custom_command(OUTPUT ${generated} DEPENDS policy_code.cmake ${policy_code} VERBATIM
  COMMAND ${CMAKE_COMMAND} "-DSOURCES=${policy_code}" -DOUTPUT=${generated}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/policy_code.cmake)
# A library of its own, or all that follows certify/ would wait for all before it to be linked.
add_library(kvkeep_policy_code STATIC ${generated})
target_link_libraries(kvkeep_certify PRIVATE kvkeep_policy_code)
