pkg_check_modules(rocksdb REQUIRED IMPORTED_TARGET rocksdb)
pkg_check_modules(liburing REQUIRED IMPORTED_TARGET liburing)
find_package(hwy REQUIRED GLOBAL)
kvkeep_library(kvkeep_kvstore kvkeep_base)
file(GLOB parts CONFIGURE_DEPENDS tier/*.cc disk/*.cc memory/*.cc)
target_sources(kvkeep_kvstore PRIVATE ${parts})
target_link_libraries(kvkeep_kvstore PRIVATE PkgConfig::rocksdb PkgConfig::liburing)

# All that a client needs.
kvkeep_split(kvkeep_kvstore kvkeep_store_interface
  checked_copy.cc disk/posix.cc engine_memory.cc key.cc store.cc)
target_link_libraries(kvkeep_store_interface PUBLIC kvkeep_base PRIVATE hwy::hwy)
set_source_files_properties(checked_copy.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_subdirectory(remote)
