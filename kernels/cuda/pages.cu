#include "kernels/cuda/pages.h"
#include "kernels/cuda/warp.cuh"

namespace kvkeep::cuda {
namespace {

template <class T>
KV_DEVICE void move(const std::byte* from, std::byte* to, size_t bytes) {
  for (size_t at = thread_index() * sizeof(T); at < bytes; at += kPageThreads * sizeof(T)) {
    *reinterpret_cast<T*>(to + at) = load<T>(from + at);
  }
}

__global__ void move_pages(const PagesArgument __grid_constant__ argument) {
  const auto& page = argument.pages[block_index() / argument.page_blocks()];
  const size_t offset = block_index() % argument.page_blocks() * kPageBlockBytes;
  const size_t left = argument.page_bytes - offset;
  const size_t bytes = left < kPageBlockBytes ? left : kPageBlockBytes;
  const std::byte* from = page.from + offset;
  std::byte* to = page.to + offset;
  if ((reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to) | bytes) %
          sizeof(Quad) ==
      0) {
    move<Quad>(from, to, bytes);
  } else {
    move<uint8_t>(from, to, bytes);
  }
}

}  // namespace

const void* move_pages_kernel() { return reinterpret_cast<const void*>(move_pages); }

}  // namespace kvkeep::cuda
