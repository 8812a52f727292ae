// Merges one query's partials, by one block, and undoes the Hadamard rotation of those that have
// it.
#include <algorithm>
#include <bit>

#include "kernels/cuda/piece.cuh"

namespace kvkeep::cuda {
namespace {

constexpr int kMostMergeWarps = 16;
constexpr int kLoadsInFlight = 32;  // For each lane.

// A lane holds channels lane + 32 i, for i under Count.
template <int Count>
__global__ void __launch_bounds__(kMostMergeWarps* kLanes)
    merge_kernel(const MergeArgument __grid_constant__ argument) {
  constexpr int kPartialsInFlight = kLoadsInFlight / Count;
  __shared__ PartialWeight warp_weights[kMostMergeWarps];
  __shared__ float warp_values[kMostMergeWarps][Count * kLanes];
  const Item<HeadQueries> item = find_item(argument.heads, block_index());
  const auto head = load<HeadQueries>(item.job);
  const HeadShape shape = argument.shape;
  const size_t first = head.first_partial + item.index * head.partials;
  await_earlier_kernels();

  float top = -FLT_MAX;
  float sum = 0;
  float rotated[1][Count] = {};
  float plain[Count] = {};
  for (int begin = warp_index() * kPartialsInFlight; begin < head.partials;
       begin += block_warps() * kPartialsInFlight) {
    PartialWeight weights[kPartialsInFlight];
    float values[kPartialsInFlight][Count];
    float highest = top;
    KV_UNROLL
    for (int p = 0; p < kPartialsInFlight; ++p) {
      const size_t partial = first + min(begin + p, head.partials - 1);
      weights[p] = load<PartialWeight>(argument.partials.weights + partial);
      KV_UNROLL
      for (int i = 0; i < Count; ++i) {
        const int channel = min(lane_index() + i * kLanes, shape.head_size - 1);
        values[p][i] = load<float>(argument.partials.values + partial * shape.head_size + channel);
      }
      highest = fmaxf(highest, weights[p].top);
    }
    const float decay = fast_exp2(top - highest);
    top = highest;
    sum *= decay;
    KV_UNROLL
    for (int i = 0; i < Count; ++i) {
      rotated[0][i] *= decay;
      plain[i] *= decay;
    }
    KV_UNROLL
    for (int p = 0; p < kPartialsInFlight; ++p) {
      const float share = begin + p < head.partials ? fast_exp2(weights[p].top - top) : 0;
      const float rotated_share = begin + p < head.rotated_partials ? share : 0;
      sum += share * weights[p].sum;
      KV_UNROLL
      for (int i = 0; i < Count; ++i) {
        rotated[0][i] += rotated_share * values[p][i];
        plain[i] += (share - rotated_share) * values[p][i];
      }
    }
  }
  hadamard(rotated, shape.head_size);
  if (lane_index() == 0) warp_weights[warp_index()] = {top, sum};
  KV_UNROLL
  for (int i = 0; i < Count; ++i) {
    warp_values[warp_index()][lane_index() + i * kLanes] = rotated[0][i] + plain[i];
  }
  __syncthreads();

  const PartialWeight weight =
      lane_index() < block_warps() ? warp_weights[lane_index()] : PartialWeight{-FLT_MAX, 0};
  top = warp_max(weight.top);
  sum = warp_sum(weight.sum * fast_exp2(weight.top - top));
  const size_t row = output_row(head, item.index, shape);
  for (int channel = thread_index(); channel < shape.head_size; channel += block_warps() * kLanes) {
    float value = 0;
    for (int warp = 0; warp < block_warps(); ++warp) {
      value += fast_exp2(warp_weights[warp].top - top) * warp_values[warp][channel];
    }
    argument.output[row * shape.head_size + channel] = value / sum;
  }
  if (argument.log_sum_exp != nullptr && thread_index() == 0) {
    argument.log_sum_exp[row] = top / kLog2E + logf(sum);
  }
}

}  // namespace

Launch merge_launch(const MergeArgument& argument, int queries, int most_partials) {
  constexpr int kWide = kMaxHeadSize / kLanes;
  const bool wide = argument.shape.head_size > kMaxHeadSize / 2;
  auto* kernel = wide ? merge_kernel<kWide> : merge_kernel<kWide / 2>;
  const int in_flight = kLoadsInFlight / (wide ? kWide : kWide / 2);
  const unsigned warps = std::min(ceil_div(most_partials, in_flight), kMostMergeWarps);
  return make_launch(kernel, queries, static_cast<int>(std::bit_ceil(warps)) * kLanes, argument);
}

}  // namespace kvkeep::cuda
