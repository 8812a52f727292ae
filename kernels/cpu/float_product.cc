#include "kernels/cpu/float_product.h"

#include "kernels/cpu/lanes.h"
#include "kernels/cpu/register_blocks.h"

HWY_BEFORE_NAMESPACE();
namespace kvkeep::cpu::KV_TARGET {
namespace {

constexpr int kHeight = kRegisters / 4;

template <bool kTransposed, int kWidth>
HWY_INLINE void multiply_block(const FloatProduct& product, int row, int column) {
  const size_t row_stride = kTransposed ? 1 : product.depth;
  const size_t depth_stride = kTransposed ? product.rows : 1;
  const size_t columns = product.columns;
  F32 sums[kHeight][kWidth];
  KV_UNROLL for (int i = 0; i < kHeight; ++i) {
    KV_UNROLL for (int j = 0; j < kWidth; ++j) sums[i][j] = splat(0);
  }
  const float* left = product.left + row * row_stride;
  const float* right = product.right + column;
  for (int k = product.depth; k > 0; --k, left += depth_stride, right += columns) {
    KV_UNROLL for (int i = 0; i < kHeight; ++i) {
      KV_UNROLL for (int j = 0; j < kWidth; ++j) {
        sums[i][j] = hn::MulAdd(splat(left[i * row_stride]), load(right + j * kLanes), sums[i][j]);
      }
    }
  }
  float* output = product.output + row * columns + column;
  KV_UNROLL for (int i = 0; i < kHeight; ++i, output += columns) {
    KV_UNROLL for (int j = 0; j < kWidth; ++j) store(sums[i][j], output + j * kLanes);
  }
}

template <bool kTransposed>
void multiply_blocks(const FloatProduct& product) {
  for (int row = 0; row < product.rows; row += kHeight) {
    int column = 0;
    for (; column + 2 * kLanes <= product.columns; column += 2 * kLanes) {
      multiply_block<kTransposed, 2>(product, row, column);
    }
    if (2 * kLanes > kSlotStep && column < product.columns) {
      multiply_block<kTransposed, 1>(product, row, column);
    }
  }
}

}  // namespace

void multiply_floats(const FloatProduct& product) {
  product.transposed ? multiply_blocks<true>(product) : multiply_blocks<false>(product);
}

}  // namespace kvkeep::cpu::KV_TARGET
HWY_AFTER_NAMESPACE();
