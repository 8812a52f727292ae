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
# The bytes are moved by kvstore/. What is here takes far longer to optimise than to run.
target_compile_options(kvkeep_service PRIVATE $<$<CONFIG:Release>:-O1>)
