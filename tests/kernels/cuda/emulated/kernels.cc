// The kernels' own source, compiled for the host.
// NOLINTBEGIN(bugprone-suspicious-include)
#include "kernels/cuda/append.cu"
#include "kernels/cuda/attend.cu"
#include "kernels/cuda/merge.cu"
#include "kernels/cuda/pages.cu"
#include "kernels/cuda/prefill.cu"
#include "kernels/cuda/repack.cu"
#include "kernels/cuda/rows.cu"
#include "kernels/cuda/transform.cu"
#include "kernels/cuda/vector_product.cu"
#include "kernels/cuda/weights.cu"
// NOLINTEND(bugprone-suspicious-include)
