// Moves a block between one run of device memory and an engine's scattered pages.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kvkeep::cuda {

// The addresses travel in the launch itself, which may hold 4 KB, so nothing has to be staged.
struct PagesArgument {
  static constexpr int kMostPages = 256;

  uint64_t run;
  uint64_t page_bytes;
  bool to_pages;
  uint64_t pages[kMostPages];
};

// A page takes ceil(page_bytes / kPageBlockBytes) blocks of kPageThreads threads.
inline constexpr int kPageThreads = 256;
inline constexpr size_t kPageBlockBytes = 16 << 10;

const void* move_pages_kernel();

}  // namespace kvkeep::cuda
