find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)
find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)
pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)

kvkeep_library(kvkeep_service kvkeep_kvstore kvkeep_remote)
target_link_libraries(kvkeep_service PRIVATE
  ${GRPC_REFLECTION} kvkeep_proto OpenSSL::SSL PkgConfig::httplib PkgConfig::prometheus
  spdlog::spdlog $<LINK_ONLY:kvkeep_serving>)
file(GLOB openai_sources CONFIGURE_DEPENDS openai/*.cc)
target_sources(kvkeep_service PRIVATE ${openai_sources})

kvkeep_split(kvkeep_service kvkeep_client
  address.cc channel.cc client.cc connection.cc credentials.cc page_transfers.cc record_transfers.cc
  shared_memory.cc shared_transfers.cc stats.cc streamed_transfers.cc unix_socket.cc wire.cc)
target_link_libraries(kvkeep_client PUBLIC kvkeep_store_interface PRIVATE kvkeep_proto OpenSSL::Crypto)

# The bytes are moved by kvstore/. What is here takes far longer to optimise than to run.
target_compile_options(kvkeep_client PRIVATE $<$<CONFIG:Release>:-O1>)
target_compile_options(kvkeep_service PRIVATE $<$<CONFIG:Release>:-O1>)
