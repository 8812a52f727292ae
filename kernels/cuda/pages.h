// Moves pages between the HBM pool and an engine's memory.
#pragma once

#include <cstddef>

#include "kernels/tile_layout.h"

namespace kvkeep::cuda {

inline constexpr int kPageThreads = 256;
inline constexpr size_t kPageBlockBytes = 16 << 10;

// The addresses travel in the launch itself, which may hold 4 KB, so nothing has to be staged.
struct PagesArgument {
  static constexpr size_t kMostPages = 255;

  size_t page_bytes;
  struct {
    const std::byte* from;
    std::byte* to;
  } pages[kMostPages];

  // How many blocks of kPageThreads threads a page takes.
  KV_HOST_DEVICE size_t page_blocks() const {
    return (page_bytes + kPageBlockBytes - 1) / kPageBlockBytes;
  }
};

const void* move_pages_kernel();

}  // namespace kvkeep::cuda
