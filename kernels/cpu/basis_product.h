// Vectors times a matrix of a basis, which is several tiles long and comes from memory as they do.
#pragma once

#include <algorithm>
#include <cstddef>

#include "kernels/cpu/plane_product.h"

namespace kvkeep::cpu::KV_TARGET {

// outputs += vectors * matrix, where both are [count][head_size]. The caller has prefetched the
// start of the matrix, and this prefetches that of `next`.
inline void add_basis_product(const float* vectors, int count, int head_size,
                              const std::byte* matrix, const std::byte* next, float* outputs) {
  constexpr int kBandBytes = 8 << 10;
  const size_t size = head_size;
  const int band_rows = round_up(ceil_div(kBandBytes / 2, head_size), kSlotStep);
  for (int row = 0; row < head_size; row += band_rows) {
    const std::byte* band = matrix + 2 * size * row;
    ReadAhead ahead(ceil_div(count, kMaxStripHeight));
    ahead.start(row + band_rows < head_size ? band + 2 * size * band_rows : next, kBandBytes);
    multiply_exact({.plane = band,
                    .layout = BasisLayout{head_size}.matrix(),
                    .rows = std::min(band_rows, head_size - row),
                    .columns = head_size,
                    .ahead = &ahead,
                    .count = count,
                    .vectors = vectors + row,
                    .vector_stride = size,
                    .bases = outputs,
                    .base_stride = size,
                    .outputs = outputs,
                    .output_stride = size});
  }
}

// Brings a matrix to the second-level cache a few lines at a time, long before it is needed, so
// that it takes the memory's time that tiles leave over.
class MatrixTrickle {
 public:
  MatrixTrickle() = default;
  // `matrix` may be null. It is to arrive within `steps` steps, unless those would be too long.
  MatrixTrickle(const std::byte* matrix, int head_size, int steps)
      : next_(matrix),
        lines_(matrix == nullptr ? 0 : BasisLayout{head_size}.matrix().bytes() / kCacheLine),
        step_lines_(std::min(kMostLines, lines_ / steps + 1)) {}

  [[gnu::always_inline]] void step() {
    for (int i = std::min(step_lines_, lines_); i > 0; --i, --lines_, next_ += kCacheLine) {
      __builtin_prefetch(next_, 0, 2);
    }
  }

 private:
  static constexpr int kMostLines = 16;

  const std::byte* next_ = nullptr;
  int lines_ = 0;
  int step_lines_ = 0;
};

}  // namespace kvkeep::cpu::KV_TARGET
