// Copies or quantizes planes, one to a block at a time, by the steps of kernels/tile_fit.h.
#include "kernels/cuda/fit_channels.cuh"
#include "kernels/cuda/fit_keys.cuh"
#include "kernels/cuda/fit_values.cuh"

namespace kvkeep::cuda {
namespace {

// A thread has a slot. In a plane of values, two slots share each word.
KV_DEVICE void copy_plane(const PlaneJob& job) {
  const int slot = thread_index();
  if (slot >= (job.is_keys ? job.layout.columns : job.layout.rows)) return;
  const SourceRow row = job.row(slot);
  for (int first = 0; first < job.channels(); first += kSlotStep) {
    uint32_t pairs[kSlotStep / 2];
    KV_UNROLL
    for (int i = 0; i < kSlotStep / 2; ++i)
      pairs[i] = slot < job.entries ? row.pair(first + 2 * i) : 0;
    KV_UNROLL
    for (int i = 0; i < kSlotStep; ++i) {
      const int offset = job.is_keys ? exact_offset(job.layout.columns, first + i, slot)
                                     : exact_offset(job.layout.columns, slot, first + i);
      store_half(job.target + offset, 0, pairs[i / 2] >> i % 2 * 16);
    }
  }
}

KV_DEVICE void quantize_plane(const PlaneJob& job, const Elements& elements, int* not_finite) {
  __shared__ FitLines lines;
  const uint32_t largest = largest_bits(job);
  if (largest >= fit::kBf16Infinity) {
    if (thread_index() == 0) *not_finite = 1;
    return;
  }
  const float magnitude = fit::plane_magnitude(largest);
  if (job.encoder == nullptr) {
    to_stored_channels<true>(job, magnitude, elements);
  } else {
    to_stored_channels<false>(job, magnitude, elements);
  }
  if (job.is_keys) {
    fit_keys(job, magnitude, elements, lines);
  } else {
    fit_values(job, magnitude, elements, lines);
  }
}

// Planes are numbered with all keys first, since those take longer.
KV_DEVICE void repack_plane(const RepackArgument& argument, int plane, int tiles, float* floats) {
  const bool is_keys = plane < tiles;
  const Item<Repack> item = find_item(argument.jobs, is_keys ? plane : plane - tiles);
  const auto repack = load<Repack>(item.job);
  const TileLayout layout = repack.target.tile_layout(item.index);
  std::byte* tile = repack.target.tile_data(item.index);
  __shared__ PlaneJob job;  // To leave the registers to the fit.
  __syncthreads();
  if (thread_index() == 0)
    job = {repack.source,
           repack.first_entry + item.index * kTileSlots,
           min(repack.target.entries - item.index * kTileSlots, layout.slots),
           is_keys,
           is_keys ? layout.keys() : layout.values(),
           is_keys ? tile : tile + layout.values_offset(),
           is_keys ? repack.encoder.keys : repack.encoder.values,
           repack.encoder.key_feedback};
  __syncthreads();
  if (is_keys && layout.format.biased && thread_index() < layout.slots) {
    store_half(tile + layout.biases_offset(), thread_index(), job.bias(thread_index()));
  }
  if (layout.format.exact()) {
    copy_plane(job);
  } else {
    quantize_plane(job, {floats, job.entries, job.channels()}, argument.not_finite);
  }
}

__global__ void __launch_bounds__(kTileSlots, 3)
    repack_kernel(const RepackArgument __grid_constant__ argument) {
  await_earlier_kernels();
  repack_plane(argument, block_index(), static_cast<int>(gridDim.x) / 2, dynamic_shared());
}

__global__ void __launch_bounds__(kMostRepackThreads, 1)
    wide_repack_kernel(const RepackArgument __grid_constant__ argument) {
  await_earlier_kernels();
  const auto tiles = load<int>(argument.jobs.first_items + argument.jobs.count);
  for (int plane = block_index(); plane < 2 * tiles; plane += static_cast<int>(gridDim.x)) {
    repack_plane(argument, plane, tiles, argument.planes + argument.plane_floats * block_index());
  }
}

}  // namespace

Launch repack_launch(const RepackArgument& argument, int head_size, int blocks) {
  if (head_size > kLargestSharedHead) {
    return make_launch(wide_repack_kernel, blocks, kMostRepackThreads, argument);
  }
  Launch launch = make_launch(repack_kernel, blocks, kTileSlots, argument);
  launch.shared_bytes = plane_floats(head_size) * static_cast<int>(sizeof(float));
  return launch;
}

}  // namespace kvkeep::cuda
