find_package(ICU REQUIRED COMPONENTS uc)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8>=10.40)
kvkeep_library(kvkeep_text kvkeep_runtime ICU::uc PkgConfig::pcre2 simdjson::simdjson)
