#include "kernels/cuda/host/cublas.h"

#include <cublas_v2.h>
#include <dlfcn.h>

namespace kvkeep::cuda {
namespace {

// What NVIDIA recommends for Hopper. With its own, cuBLAS would allocate inside a captured graph.
constexpr size_t kWorkspaceBytes = 32 << 20;

// The C function, of the two that have this name in C++.
using GemmEx = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                              const void*, const void*, cudaDataType, int, const void*,
                              cudaDataType, int, const void*, void*, cudaDataType, int,
                              cublasComputeType_t, cublasGemmAlgo_t);
static_assert(requires { static_cast<GemmEx*>(cublasGemmEx); });

// Null if it is missing. Never unloaded.
void* library() {
  static void* const loaded =
      dlopen(fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR).c_str(), RTLD_LAZY);
  return loaded;
}

template <class Function>
Function* find(const char* name) {
  void* function = dlsym(library(), name);
  KV_CHECK(function != nullptr);
  return reinterpret_cast<Function*>(function);
}
#define KV_CUBLAS(name) find<decltype(name)>(#name)

Status cublas_checked(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return {};
  if (status == CUBLAS_STATUS_ALLOC_FAILED) {
    return fail(ErrorCode::kExhausted, "out of GPU memory in cuBLAS");
  }
  return fail(ErrorCode::kIo, "cuBLAS failed: {}", KV_CUBLAS(cublasGetStatusString)(status));
}

}  // namespace

Status Cublas::find_library() {
  if (library() != nullptr) return {};
  return fail(
      ErrorCode::kIo,
      "the GPU needs libcublas.so.{}, which is not on the library path; --device cpu doesn't",
      CUBLAS_VER_MAJOR);
}

Result<std::unique_ptr<Cublas>> Cublas::open(cudaStream_t stream) {
  auto cublas = std::make_unique<Cublas>();
  KV_ASSIGN(cublas->workspace_, allocate_unpooled(kWorkspaceBytes));
  KV_TRY(cublas_checked(KV_CUBLAS(cublasCreate_v2)(&cublas->handle_)));
  KV_TRY(cublas_checked(KV_CUBLAS(cublasSetStream_v2)(cublas->handle_, stream)));
  KV_TRY(cublas_checked(KV_CUBLAS(cublasSetWorkspace_v2)(cublas->handle_, cublas->workspace_.get(),
                                                         kWorkspaceBytes)));
  return cublas;
}

Cublas::~Cublas() {
  if (handle_ != nullptr) KV_CUBLAS(cublasDestroy_v2)(handle_);
}

// cuBLAS is column-major, so to it the output is [outputs][tokens].
Status Cublas::multiply(const Product& product) {
  static GemmEx* const gemm = find<GemmEx>("cublasGemmEx");
  const cudaDataType type = product.type == DataType::kBf16  ? CUDA_R_16BF
                            : product.type == DataType::kF16 ? CUDA_R_16F
                                                             : CUDA_R_32F;
  const float one = 1;
  const float kept = product.accumulate ? 1 : 0;
  return cublas_checked(gemm(handle_, CUBLAS_OP_T, CUBLAS_OP_N, product.outputs, product.tokens,
                             product.inputs, &one, product.weights, type, product.inputs,
                             product.input, type, product.inputs, &kept, product.output, CUDA_R_32F,
                             product.outputs, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

}  // namespace kvkeep::cuda
