// Merges one query's partials, by one block, and takes those of tiled segments back to the model's
// channels.
#include "kernels/cuda/basis.cuh"
#include "kernels/cuda/piece.cuh"

namespace kvkeep::cuda {
namespace {

constexpr int kLoadsInFlight = 16;  // For each lane.

// What one warp has merged. A lane holds channels lane + 32 i, for i under Count.
template <int Count>
struct Merged {
  PartialWeight weight{-FLT_MAX, 0};
  float plain[Count] = {};
  float stored[1][Count] = {};  // In the channels of the current part.

  KV_DEVICE void raise_top(float top) {
    const float decay = fast_exp2(weight.top - top);
    weight = {top, weight.sum * decay};
    KV_UNROLL
    for (int i = 0; i < Count; ++i) {
      stored[0][i] *= decay;
      plain[i] *= decay;
    }
  }

  KV_DEVICE void undo_rotation(int head_size) {
    hadamard(stored, head_size);
    KV_UNROLL
    for (int i = 0; i < Count; ++i) plain[i] += stored[0][i];
  }

  // Adds this warp's share of the partials from `begin` to `end`. From `first_plain` on, they are
  // in the model's channels.
  KV_DEVICE void add(const Partials& partials, int head_size, int begin, int first_plain, int end) {
    constexpr int kAtOnce = kLoadsInFlight / Count;
    KV_UNROLL_BY(1)
    for (int first = begin + warp_index() * kAtOnce; first < end;
         first += block_warps() * kAtOnce) {
      const int own = first + lane_index() % kAtOnce;
      const auto given = load<PartialWeight>(partials.weights + min(own, end - 1));
      float values[kAtOnce][Count];
      KV_UNROLL
      for (int p = 0; p < kAtOnce; ++p) {
        const size_t partial = min(first + p, end - 1);
        load_channels(partials.values + partial * head_size, head_size, values[p]);
      }
      raise_top(fmaxf(weight.top, warp_max(given.top)));
      const float own_share = own < end ? fast_exp2(given.top - weight.top) : 0;
      weight.sum += warp_sum(lane_index() < kAtOnce ? own_share * given.sum : 0);
      KV_UNROLL
      for (int p = 0; p < kAtOnce; ++p) {
        const float share = shuffle(own_share, p);
        const float stored_share = first + p < first_plain ? share : 0;
        KV_UNROLL
        for (int i = 0; i < Count; ++i) {
          stored[0][i] += stored_share * values[p][i];
          plain[i] += (share - stored_share) * values[p][i];
        }
      }
    }
  }
};

// One vector and weight of each warp, for all of them to read.
template <int Count>
struct Exchange {
  WarpVectors<Count> vectors;
  PartialWeight weights[kMostVectorWarps];

  // Lane w gets the weight of warp w.
  KV_DEVICE PartialWeight share(PartialWeight weight, const float (&channels)[Count]) {
    vectors.put(channels);
    if (lane_index() == 0) weights[warp_index()] = weight;
    __syncthreads();
    return lane_index() < block_warps() ? weights[lane_index()] : PartialWeight{-FLT_MAX, 0};
  }
};

// Where kernels overlap, a block with few registers fits beside the attending warps, and so can
// start before they end.
#if __CUDA_ARCH__ >= 900
constexpr int kMergeRegisters = 72;
#else
constexpr int kMergeRegisters = 128;
#endif

template <int Count>
__global__ void __maxnreg__(Count == 4 ? kMergeRegisters : 128)
    merge_kernel(const MergeArgument __grid_constant__ argument) {
  __shared__ Exchange<Count> stored, plain;
  const Item<MergeJob> item = find_item(argument.jobs, block_index());
  const auto job = load<MergeJob>(item.job);
  const int head_size = argument.shape.head_size;
  const int first = job.head.first_partial + item.index * job.head.partials;
  const auto output = static_cast<unsigned>(output_row(job.head, item.index, argument.shape));
  const int own_row = warp_index() * kRunRows;

  Merged<Count> merged;
  int begin = first;
  KV_UNROLL_BY(1)
  for (int index = 0;; ++index) {
    const auto part = load<MergePart>(argument.parts + job.first_part + index);
    MatrixRun<Count> run{};
    if (part.matrix != nullptr && own_row < head_size) {
      run.load_rows(part.matrix, head_size, own_row);
    }
    if (index == 0) await_earlier_kernels();

    const bool is_last = index + 1 == job.parts;
    const int end = first + static_cast<int>(part.end);
    merged.add(argument.partials, head_size, begin, end, is_last ? first + job.head.partials : end);
    if (part.matrix == nullptr) {
      if (end > begin) merged.undo_rotation(head_size);
      break;
    }
    if (index > 0) __syncthreads();
    const PartialWeight warps = stored.share(merged.weight, merged.stored[0]);
    merged.raise_top(warp_max(warps.top));
    const float share = fast_exp2(warps.top - merged.weight.top);
    KV_UNROLL_BY(1)
    for (int row = own_row; row < head_size; row += block_warps() * kRunRows) {
      if (row != own_row) run.load_rows(part.matrix, head_size, row);
      run.add_product(stored.vectors.sum_run(row, share), merged.plain);
    }
    if (is_last) break;
    KV_UNROLL
    for (float& channel : merged.stored[0]) channel = 0;
    begin = end;
  }

  const PartialWeight warps = plain.share(merged.weight, merged.plain);
  const float top = warp_max(warps.top);
  const float share = fast_exp2(warps.top - top);
  const float sum = warp_sum(warps.sum * share);
  plain.vectors.write_sums(__fdividef(share, sum), head_size,
                           argument.output + size_t{output} * head_size);
  if (argument.log_sum_exp != nullptr && thread_index() == 0) {
    argument.log_sum_exp[output] = top / kLog2E + logf(sum);
  }
}

}  // namespace

Launch merge_launch(const MergeArgument& argument, int queries, int most_partials, bool bases) {
  constexpr int kWide = kMaxHeadSize / kLanes;
  const int head_size = argument.shape.head_size;
  const bool wide = head_size > kMaxHeadSize / 2;
  auto* kernel = wide ? merge_kernel<kWide> : merge_kernel<kWide / 2>;
  const int at_once = kLoadsInFlight / (wide ? kWide : kWide / 2);
  const auto wanted = static_cast<int>(std::bit_ceil<unsigned>(ceil_div(most_partials, at_once)));
  const int warps =
      std::clamp(wanted, bases ? vector_warps(queries, head_size) : 1, kMostVectorWarps);
  return make_launch(kernel, queries, warps * kLanes, argument);
}

}  // namespace kvkeep::cuda
