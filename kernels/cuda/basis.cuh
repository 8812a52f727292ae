// One vector times a matrix of a basis, by a block. Its warps take runs of rows in turn, and then
// add up their sums. A lane holds channels lane + 32 i, for i under Count.
#pragma once

#include <algorithm>
#include <bit>

#include "kernels/cuda/warp.cuh"

namespace kvkeep::cuda {

inline constexpr int kRunRows = 8;
inline constexpr int kMostVectorWarps = 16;

// A few vectors end soonest with a run for each warp. Many cost least with few warps.
inline int vector_warps(int vectors, int head_size) {
  constexpr int kManyVectors = 256;
  const auto runs = static_cast<int>(std::bit_ceil<unsigned>(head_size / kRunRows));
  return std::min(runs, vectors > kManyVectors ? 4 : kMostVectorWarps);
}

// This lane's channels of a row, and zeros past the head's last.
template <class T, int Count>
KV_DEVICE void load_channels(const T* row, int head_size, T (&channels)[Count]) {
  row += lane_index();
  KV_UNROLL
  for (int i = 0; i < Count; ++i) {
    channels[i] = lane_index() + i * kLanes < head_size ? load<T>(row + i * kLanes) : 0;
  }
}

// Loading is apart from multiplying, since it need not wait for earlier kernels.
template <int Count>
class MatrixRun {
 public:
  KV_DEVICE void load_rows(const std::byte* matrix, int head_size, int first_row) {
    const auto* words = reinterpret_cast<const uint32_t*>(matrix);
    KV_UNROLL
    for (int pair = 0; pair < kRunRows / 2; ++pair) {
      load_channels(words + (first_row / 2 + pair) * head_size, head_size, words_[pair]);
    }
  }

  // Lane r gives the vector's element for row r of the run.
  KV_DEVICE void add_product(float element, float (&sums)[Count]) const {
    KV_UNROLL
    for (int row = 0; row < kRunRows; ++row) {
      const float factor = shuffle(element, row);
      KV_UNROLL
      for (int i = 0; i < Count; ++i) sums[i] += factor * bf16_of(words_[row / 2][i], row % 2);
    }
  }

 private:
  uint32_t words_[kRunRows / 2][Count];
};

// A vector from each warp, in shared memory.
template <int Count>
class WarpVectors {
 public:
  // The block synchronises between this and the sums.
  KV_DEVICE void put(const float (&channels)[Count]) {
    KV_UNROLL
    for (int i = 0; i < Count; ++i) rows_[warp_index()][lane_index() + i * kLanes] = channels[i];
  }

  // Of channel first + lane % kRunRows over the warps, each weighted by that lane's `weight`.
  KV_DEVICE float sum_run(int first, float weight) const {
    float sum = 0;
    KV_UNROLL
    for (int i = 0; i < kMostVectorWarps; i += kLanes / kRunRows) {
      const int warp = i + lane_index() / kRunRows;
      const float share = shuffle(weight, warp);
      if (warp < block_warps()) sum += share * rows_[warp][first + lane_index() % kRunRows];
    }
    return warp_sum(sum, kRunRows);
  }

  KV_DEVICE void write_sums(float weight, int head_size, float* output) const {
    for (int first = warp_index() * kRunRows; first < head_size;
         first += block_warps() * kRunRows) {
      const float sum = sum_run(first, weight);
      if (lane_index() < kRunRows) output[first + lane_index()] = sum;
    }
  }

 private:
  float rows_[kMostVectorWarps][Count * kLanes + kRunRows];  // Padded against bank conflicts.
};

}  // namespace kvkeep::cuda
