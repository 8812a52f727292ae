# A project of its own, for Clang: see ../run. It instruments the parsers alone, and takes all else
# from libraries that GCC has built file by file.
cmake_minimum_required(VERSION 3.25)
project(KVKeepFuzz LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)

file(REAL_PATH ../../.. root)
set(parsers
  runtime/checkpoint.cc runtime/config.cc runtime/json_value.cc runtime/rope.cc
  runtime/text/merges.cc runtime/text/tokenizer*.cc runtime/text/unicode.cc
  runtime/text/vocabulary.cc runtime/text/word_splitter.cc
  compress/policy.cc compress/quant/quant.cc compress/quant/tiling.cc compress/compact/settings.cc
  compress/archive.cc compress/chunked.cc compress/context_format.cc compress/context_load.cc
  compress/fields.cc certify/certificate.cc)
list(TRANSFORM parsers PREPEND ${root}/)
file(GLOB parsers CONFIGURE_DEPENDS ${parsers})
set(sanitizers -fsanitize=fuzzer,address,undefined,float-cast-overflow -fno-sanitize=vptr,function
  -fno-sanitize-recover=all)
set_source_files_properties(${parsers} PROPERTIES COMPILE_OPTIONS "${sanitizers}")

add_executable(fuzz main.cc ${parsers})
target_include_directories(fuzz PRIVATE ${root})
target_compile_definitions(fuzz PRIVATE _GLIBCXX_ASSERTIONS NDEBUG)
target_compile_options(fuzz PRIVATE -O1 -gline-tables-only)
target_link_options(fuzz PRIVATE ${sanitizers})

find_package(PkgConfig REQUIRED)
pkg_check_modules(system REQUIRED IMPORTED_TARGET
  fmt icu-uc libcrypto libhwy libpcre2-8 libxxhash gtest)
find_package(simdjson REQUIRED)
file(GLOB_RECURSE ours CONFIGURE_DEPENDS ${root}/build/fuzz-libraries/libkvkeep_*.a)
target_link_libraries(fuzz PRIVATE "$<LINK_GROUP:RESCAN,${ours}>" PkgConfig::system simdjson::simdjson)
