// Copies or quantizes planes, one to a block at a time, by the steps of kernels/tile_fit.h.
#include "kernels/cuda/fit_keys.cuh"
#include "kernels/cuda/fit_values.cuh"
#include "kernels/cuda/repack.h"

namespace kvkeep::cuda {
namespace {

constexpr int kLaneChannels = kMaxHeadSize / kLanes;

KV_DEVICE void copy_plane(const PlaneJob& job) {
  for (int word = thread_index(); word < job.layout.bytes() / 4; word += kRepackThreads) {
    const int row = word / job.layout.columns * 2;
    const int column = word % job.layout.columns;
    reinterpret_cast<uint32_t*>(job.target)[word] =
        job.is_keys ? job.element(column, row) | job.element(column, row + 1) << 16
                    : job.element(row, column) | job.element(row + 1, column) << 16;
  }
}

// The largest element's bf16 bits, without the sign.
KV_DEVICE uint32_t largest_bits(const PlaneJob& job) {
  uint32_t largest = 0;
  for (int slot = warp_index(); slot < job.entries; slot += block_warps()) {
    KV_UNROLL
    for (int i = 0; i < kLaneChannels; ++i) {
      largest = max(largest, job.element(slot, lane_index() + i * kLanes) & 0x7fffU);
    }
  }
  return static_cast<uint32_t>(block_max(static_cast<float>(largest)));
}

KV_DEVICE void keep(const PlaneJob& job, int slot, int channel, float element, const Fit& state) {
  const int row = job.is_keys ? channel : slot;
  const int column = job.is_keys ? slot : channel;
  state.by_rows[row * job.layout.columns + column] = element;
  state.by_columns[column * job.layout.rows + row] = element;
}

KV_DEVICE void rotate(const PlaneJob& job, float magnitude, const Fit& state) {
  const int head_size = job.source.format.head_size;
  for (int slot = warp_index(); slot < job.entries; slot += block_warps()) {
    float channels[1][kLaneChannels];
    KV_UNROLL
    for (int i = 0; i < kLaneChannels; ++i) {
      channels[0][i] = bf16_of(job.element(slot, lane_index() + i * kLanes), 0) * (1 / magnitude);
    }
    hadamard(channels, head_size);
    KV_UNROLL
    for (int i = 0; i < kLaneChannels; ++i) {
      const int channel = lane_index() + i * kLanes;
      if (channel >= head_size) break;
      keep(job, slot, channel, channels[0][i], state);
    }
  }
}

// The entries pass through shared memory a few at a time. A thread takes one stored channel of some
// of them, so that each element of the encoder that it loads serves many.
KV_DEVICE void encode(const PlaneJob& job, float magnitude, const Fit& state) {
  constexpr int kOwn = 16;
  __shared__ Pack<float, 4> staged[kRepackThreads * kOwn / 4];  // [team][channel][kOwn]
  const int head_size = job.source.format.head_size;
  const int teams = kRepackThreads / head_size;
  const int team = thread_index() / head_size;
  const int channel = thread_index() % head_size;
  for (int start = 0; start < job.entries; start += teams * kOwn) {
    const int first = start + team * kOwn;
    __syncthreads();
    KV_UNROLL
    for (int i = 0; i < kOwn; ++i) {
      staged[thread_index() * (kOwn / 4) + i / 4].at[i % 4] =
          bf16_of(job.element(first + i, channel), 0) * (1 / magnitude);
    }
    __syncthreads();
    if (team >= teams) continue;
    float sums[kOwn] = {};
    KV_UNROLL_BY(4)
    for (int from = 0; from < head_size; ++from) {
      const auto factor = load<float>(job.encoder + from * head_size + channel);
      KV_UNROLL
      for (int i = 0; i < kOwn; ++i) {
        sums[i] += factor * staged[(team * head_size + from) * (kOwn / 4) + i / 4].at[i % 4];
      }
    }
    KV_UNROLL
    for (int i = 0; i < kOwn; ++i) {
      if (first + i < job.entries) keep(job, first + i, channel, sums[i], state);
    }
  }
}

// Writes this thread's column of 16 rows of 3-bit codes. Both threads of a shared word take part.
KV_DEVICE void store_three_bits(const PlaneJob& job, int row, NibbleWords codes) {
  const int column = thread_index();
  const uint32_t shared = shared_bits(codes, column);
  const uint32_t other = __float_as_uint(shuffle_xor(__uint_as_float(shared), 8));
  if (column >= job.layout.columns) return;
  auto* words = reinterpret_cast<uint32_t*>(job.target);
  words[job.layout.own_word_index(row, column)] = own_word(codes);
  if (column % 16 < 8) words[job.layout.shared_word_index(row, column)] = shared | other;
}

template <int Bits>
KV_DEVICE void store_codes(const PlaneJob& job, const Fit& state) {
  const PlaneLayout fields{Bits == 3 ? 4 : Bits, job.layout.rows, job.layout.columns};
  const float middle = PlaneLayout{Bits, 0, 0}.middle_code();
  const int column = thread_index();
  if (column >= (Bits == 3 ? round_up(fields.columns, kLanes) : fields.columns)) return;
  uint32_t word = 0;
  uint32_t earlier = 0;
  // Threads that only fill a warp stay within the scratch: by_columns follows by_rows, and a key
  // plane that doesn't fill its warps is not a whole tile.
  walk(job.is_keys ? state.by_columns : state.by_rows, fields.columns, fields.rows,
       [&](int row, float element) {
         if (row < job.rows() && column < job.columns()) {
           const float code =
               fit::centred_code(element * state.gains[column], state.ranges[row], middle);
           word |= static_cast<uint32_t>(code + middle) << fields.code_shift(row);
         }
         if ((row + 1) % fields.rows_per_word() != 0) return;
         if (Bits != 3) {
           reinterpret_cast<uint32_t*>(job.target)[fields.word_index(row, column)] = word;
         } else if ((row + 1) % 16 == 0) {
           store_three_bits(job, row, {earlier, word});
         }
         earlier = word;
         word = 0;
       });
}

KV_DEVICE void quantize_plane(const PlaneJob& job, const Fit& state, int* not_finite) {
  const uint32_t largest = largest_bits(job);
  if (largest >= fit::kBf16Infinity) {
    if (thread_index() == 0) *not_finite = 1;
    return;
  }
  const float magnitude = fit::plane_magnitude(largest);
  if (job.encoder == nullptr) {
    rotate(job, magnitude, state);
  } else {
    encode(job, magnitude, state);
  }
  if (job.is_keys) {
    fit_keys(job, magnitude, state);
  } else {
    fit_values(job, magnitude, state);
  }
  if (job.layout.bits == 2) {
    store_codes<2>(job, state);
  } else if (job.layout.bits == 3) {
    store_codes<3>(job, state);
  } else if (job.layout.bits == 4) {
    store_codes<4>(job, state);
  } else {
    store_codes<8>(job, state);
  }
}

__global__ void __launch_bounds__(kRepackThreads, kRepackBlocksPerMultiprocessor)
    repack_kernel(const RepackArgument __grid_constant__ argument) {
  __shared__ float gains[kRepackThreads];
  __shared__ fit::RowSpread spreads[kRepackThreads];
  __shared__ fit::Range ranges[kRepackThreads];
  float* by_rows = argument.planes + 2 * argument.plane_floats * block_index();
  const Fit state{by_rows, by_rows + argument.plane_floats, gains, spreads, ranges};
  await_earlier_kernels();
  const auto items = load<int>(argument.jobs.first_items + argument.jobs.count);
  for (int next = block_index(); next < items; next += static_cast<int>(gridDim.x)) {
    const Item<Repack> item = find_item(argument.jobs, next);
    const auto repack = load<Repack>(item.job);
    const int index = item.index / 2;
    const bool is_keys = item.index % 2 == 0;
    const TileLayout layout = repack.target.tile_layout(index);
    std::byte* tile = repack.target.tile_data(index);
    const PlaneJob job{repack.source,
                       repack.first_entry + index * kTileSlots,
                       min(repack.target.entries - index * kTileSlots, layout.slots),
                       is_keys,
                       is_keys ? layout.keys() : layout.values(),
                       is_keys ? tile : tile + layout.values_offset(),
                       is_keys ? repack.encoder.keys : repack.encoder.values,
                       repack.encoder.key_feedback};
    if (is_keys && layout.format.biased && thread_index() < layout.slots) {
      store_half(tile + layout.biases_offset(), thread_index(), job.bias(thread_index()));
    }
    if (layout.format.exact()) {
      copy_plane(job);
    } else {
      quantize_plane(job, state, argument.not_finite);
    }
  }
}

}  // namespace

Launch repack_launch(const RepackArgument& argument, int blocks) {
  return make_launch(repack_kernel, blocks, kRepackThreads, argument);
}

}  // namespace kvkeep::cuda
