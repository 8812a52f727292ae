// One plane on its way through the quantizer, which a block has to itself.
//
// A plane's floats don't fit every card's shared memory, so they lie in global scratch, once by
// rows and once by columns. Each step is then a thread for each row or column, with coalesced
// loads.
#pragma once

#include "kernels/cuda/attention.h"
#include "kernels/cuda/warp.cuh"
#include "kernels/tile_fit.h"

namespace kvkeep::cuda {

inline constexpr int kRepackThreads = 256;  // At least a plane's rows, and its columns.
static_assert(kRepackThreads >= kMaxHeadSize && kRepackThreads >= kTileSlots);

// One plane of one tile of a job's target.
struct PlaneJob {
  SegmentView source;
  int first_entry;
  int entries;
  bool is_keys;
  PlaneLayout layout;
  std::byte* target;
  const float* encoder;   // Null for the Hadamard rotation.
  const float* feedback;  // The keys', or null.

  // The rows and columns that hold entries.
  KV_DEVICE int rows() const { return is_keys ? layout.rows : entries; }
  KV_DEVICE int columns() const { return is_keys ? entries : layout.columns; }

  // The bf16 bits of an element; zero in the padding.
  KV_DEVICE uint32_t element(int slot, int channel) const {
    if (slot >= entries || channel >= source.format.head_size) return 0;
    return exact_element(source, is_keys, first_entry + slot, channel);
  }

  KV_DEVICE uint32_t bias(int slot) const {
    return slot < entries ? bias_of(source, first_entry + slot) : 0;
  }
};

KV_DEVICE void store_half(std::byte* numbers, int index, uint32_t bits) {
  reinterpret_cast<uint16_t*>(numbers)[index] = bits;
}

KV_DEVICE float block_max(float value) {
  __shared__ float warp_values[kRepackThreads / kLanes];
  value = warp_max(value);
  __syncthreads();
  if (lane_index() == 0) warp_values[warp_index()] = value;
  __syncthreads();
  return warp_max(warp_values[lane_index() % (kRepackThreads / kLanes)]);
}

// The rotated elements of a plane, in global memory, and the state of its fit, in shared memory.
struct Fit {
  float* by_rows;     // [row][column]
  float* by_columns;  // [column][row]
  float* gains;
  fit::RowSpread* spreads;
  fit::Range* ranges;
};

// Calls visit(index, element) along this thread's line, which is column `thread` of a matrix.
template <class Visit>
KV_DEVICE void walk(const float* matrix, int stride, int count, const Visit& visit) {
  for (int first = 0; first < count; first += kSlotStep) {
    float elements[kSlotStep];
    KV_UNROLL
    for (int i = 0; i < kSlotStep; ++i) {
      elements[i] = load<float>(matrix + min(first + i, count - 1) * stride + thread_index());
    }
    KV_UNROLL
    for (int i = 0; i < kSlotStep; ++i) {
      if (first + i < count) visit(first + i, elements[i]);
    }
  }
}

}  // namespace kvkeep::cuda
