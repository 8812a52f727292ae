# The planning code, which needs no toolkit. It is linked with the kernels as nvcc compiles them,
# or in the tests with the same source compiled for the host.
file(GLOB planning CONFIGURE_DEPENDS *.cc)
add_library(kvkeep_cuda_planning OBJECT ${planning})
target_link_libraries(kvkeep_cuda_planning PUBLIC kvkeep_kernels)

# 12.5 brought cudaGetDriverEntryPointByVersion.
find_package(CUDAToolkit 12.5 QUIET)
option(KVKEEP_CUDA "Build the CUDA back end" ${CUDAToolkit_FOUND})
if(NOT KVKEEP_CUDA)
  add_library(kvkeep_cuda STATIC host/absent.cc)
  target_link_libraries(kvkeep_cuda PUBLIC kvkeep_kernels)
  return()
endif()

find_package(CUDAToolkit 12.5 REQUIRED)
set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
set(CMAKE_CUDA_ARCHITECTURES 80-real 89-real 90 CACHE STRING "GPUs to compile for")
enable_language(CUDA)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # Debian 12's CMake doesn't know it.

# A library of their own, so that the rest of the project is plain C++ to CMake.
file(GLOB kernels CONFIGURE_DEPENDS *.cu)
add_library(kvkeep_cuda_kernels OBJECT ${kernels})
target_include_directories(kvkeep_cuda_kernels PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(kvkeep_cuda_kernels PROPERTIES CUDA_STANDARD 20 CUDA_EXTENSIONS OFF)

file(GLOB host CONFIGURE_DEPENDS host/*.cc)
list(FILTER host EXCLUDE REGEX absent.cc$)
add_library(kvkeep_cuda STATIC ${host}
  $<TARGET_OBJECTS:kvkeep_cuda_planning> $<TARGET_OBJECTS:kvkeep_cuda_kernels>)
set_target_properties(kvkeep_cuda PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(kvkeep_cuda PUBLIC kvkeep_kernels CUDA::cudart_static ${CMAKE_DL_LIBS})
# Where dlopen finds cuBLAS.
target_link_options(kvkeep_cuda INTERFACE LINKER:-rpath,${CUDAToolkit_LIBRARY_DIR})
