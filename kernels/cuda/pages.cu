#include "kernels/cuda/pages.h"
#include "kernels/cuda/warp.cuh"

namespace kvkeep::cuda {
namespace {

// NOLINTBEGIN(performance-no-int-to-ptr): device addresses arrive as numbers.
template <class T>
KV_DEVICE void move(uint64_t from, uint64_t to, size_t bytes) {
  for (size_t at = thread_index() * sizeof(T); at < bytes; at += kPageThreads * sizeof(T)) {
    *reinterpret_cast<T*>(to + at) = load<T>(reinterpret_cast<const void*>(from + at));
  }
}
// NOLINTEND(performance-no-int-to-ptr)

__global__ void move_pages(const PagesArgument __grid_constant__ argument) {
  const size_t page_blocks = (argument.page_bytes + kPageBlockBytes - 1) / kPageBlockBytes;
  const size_t page = block_index() / page_blocks;
  const size_t offset = block_index() % page_blocks * kPageBlockBytes;
  const size_t left = argument.page_bytes - offset;
  const size_t bytes = left < kPageBlockBytes ? left : kPageBlockBytes;
  const uint64_t in_run = argument.run + page * argument.page_bytes + offset;
  const uint64_t in_page = argument.pages[page] + offset;
  const uint64_t from = argument.to_pages ? in_run : in_page;
  const uint64_t to = argument.to_pages ? in_page : in_run;
  if ((from | to | bytes) % sizeof(Quad) == 0) {
    move<Quad>(from, to, bytes);
  } else {
    move<uint8_t>(from, to, bytes);
  }
}

}  // namespace

const void* move_pages_kernel() { return reinterpret_cast<const void*>(move_pages); }

}  // namespace kvkeep::cuda
