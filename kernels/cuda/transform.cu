// Takes one query into a segment's basis, by one block.
#include "kernels/cuda/basis.cuh"
#include "kernels/cuda/piece.cuh"

namespace kvkeep::cuda {
namespace {

template <int Count>
__global__ void __launch_bounds__(kMostVectorWarps* kLanes)
    transform_kernel(const AttendArgument __grid_constant__ argument) {
  __shared__ WarpVectors<Count> vectors;
  const Item<SegmentJob> item = find_item(argument.jobs, block_index());
  const auto job = load<SegmentJob>(item.job);
  const HeadShape shape = argument.shape;
  const int head_size = shape.head_size;
  const float* query = argument.qkv + query_offset(job.head, item.index, shape, shape.qkv_width());
  const int own_row = warp_index() * kRunRows;
  MatrixRun<Count> run;
  if (own_row < head_size) run.load_rows(job.segment.basis, head_size, own_row);
  await_earlier_kernels();

  float sums[Count] = {};
  for (int row = own_row; row < head_size; row += block_warps() * kRunRows) {
    if (row != own_row) run.load_rows(job.segment.basis, head_size, row);
    const int channel = row + lane_index() % kRunRows;
    auto element = load<float>(query + channel);
    if (job.segment.position_offset != 0) {
      element = BackTurn(argument, job.segment.position_offset, channel)(query, element);
    }
    run.add_product(element, sums);
  }
  vectors.put(sums);
  __syncthreads();
  const size_t row = job.first_stored_query + item.index;
  vectors.write_sums(1, head_size, argument.stored_queries + row * head_size);
}

}  // namespace

Launch transform_launch(const AttendArgument& argument, int queries) {
  constexpr int kWide = kMaxHeadSize / kLanes;
  const int head_size = argument.shape.head_size;
  auto* kernel =
      head_size > kMaxHeadSize / 2 ? transform_kernel<kWide> : transform_kernel<kWide / 2>;
  return make_launch(kernel, queries, vector_warps(queries, head_size) * kLanes, argument);
}

}  // namespace kvkeep::cuda
