find_package(CLI11 REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc)
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(kvkeep ${sources})
target_link_libraries(kvkeep PRIVATE kvkeep_app kvkeep_service
  CLI11::CLI11 ICU::uc nlohmann_json::nlohmann_json)
target_compile_definitions(kvkeep PRIVATE KVKEEP_VERSION="${PROJECT_VERSION}")
# Parsing and printing take far longer to optimise than to run.
target_compile_options(kvkeep PRIVATE $<$<CONFIG:Release>:-O1>)
