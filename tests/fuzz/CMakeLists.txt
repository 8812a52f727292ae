file(GLOB bodies CONFIGURE_DEPENDS *_target.cc)
add_library(kvkeep_fuzz_targets STATIC targets.cc ${bodies})
target_link_libraries(kvkeep_fuzz_targets PUBLIC kvkeep_certify kvkeep_cpu kvkeep_runtime_support)
target_compile_definitions(kvkeep_fuzz_targets PRIVATE KVKEEP_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(kvkeep_fuzz_targets PRIVATE -O1)
set_target_properties(kvkeep_fuzz_targets PROPERTIES UNITY_BUILD OFF)  # Each has run() and seeds().
add_subdirectory(seeded)
