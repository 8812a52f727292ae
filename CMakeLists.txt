cmake_minimum_required(VERSION 3.25)
project(KVKeep VERSION 0.1.0 LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Most of a file's time goes to the same few headers. This way each target reads them once, at the
# price that even private names must differ within it.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "Compile each target's sources as one")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

option(KVKEEP_TESTS "Build the tests and the benchmarks" ON)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
include(cmake/targets.cmake)

# A folder may include only the folders before it.
foreach(folder base kernels kvstore runtime compress certify app proto service cli)
  add_subdirectory(${folder})
endforeach()
include(cmake/install.cmake)

if(KVKEEP_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  find_package(benchmark REQUIRED)
  file(GLOB suites CONFIGURE_DEPENDS tests/*/CMakeLists.txt bench/*/CMakeLists.txt)
  foreach(suite ${suites})
    cmake_path(GET suite PARENT_PATH folder)
    add_subdirectory(${folder})
  endforeach()
endif()
