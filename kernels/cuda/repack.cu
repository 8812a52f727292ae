// Copies or quantizes planes, one to a block at a time, by the steps of kernels/tile_fit.h.
//
// A plane's floats don't fit every card's shared memory, so they lie in global scratch, once by
// rows and once by columns. Each step is then a thread for each row or column, with coalesced
// loads.
#include "kernels/cuda/attention.h"
#include "kernels/cuda/repack.h"
#include "kernels/cuda/warp.cuh"
#include "kernels/tile_fit.h"

namespace kvkeep::cuda {
namespace {

constexpr int kRepackThreads = 256;  // At least a plane's rows, and its columns.
static_assert(kRepackThreads >= kMaxHeadSize && kRepackThreads >= kTileSlots);
constexpr int kLaneChannels = kMaxHeadSize / kLanes;

// One plane of one tile of a job's target.
struct PlaneJob {
  SegmentView source;
  int first_entry;
  int entries;
  bool is_keys;
  PlaneLayout layout;
  std::byte* target;
  const float* encoder;  // Null for the Hadamard rotation.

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

KV_DEVICE void copy_plane(const PlaneJob& job) {
  for (int word = thread_index(); word < job.layout.bytes() / 4; word += kRepackThreads) {
    const int row = word / job.layout.columns * 2;
    const int column = word % job.layout.columns;
    reinterpret_cast<uint32_t*>(job.target)[word] =
        job.is_keys ? job.element(column, row) | job.element(column, row + 1) << 16
                    : job.element(row, column) | job.element(row + 1, column) << 16;
  }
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

// Visits this thread's row, each element times its column's gain.
template <class Visit>
KV_DEVICE void walk_row(const PlaneJob& job, const Fit& state, const Visit& visit) {
  walk(state.by_columns, job.layout.rows, job.columns(),
       [&](int column, float element) { visit(element * state.gains[column]); });
}

KV_DEVICE fit::RowStatistics row_statistics(const PlaneJob& job, const Fit& state) {
  fit::RowStatistics row{0, 0, FLT_MAX, -FLT_MAX};
  walk_row(job, state, [&](float x) {
    row = {row.sum + x, row.squares + x * x, fminf(row.lowest, x), fmaxf(row.highest, x)};
  });
  return row;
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

KV_DEVICE void balance(const PlaneJob& job, const Fit& state) {
  const int line = thread_index();
  state.gains[line] = 1;
  state.spreads[line] = {};
  __syncthreads();
  for (int round = job.is_keys ? -1 : 0; round < fit::kBalanceRounds; ++round) {
    if (round >= 0 && line < job.rows()) {
      const fit::RowStatistics row = row_statistics(job, state);
      state.spreads[line] = fit::row_spread(row.sum, row.squares, job.columns());
    }
    __syncthreads();
    if (line < job.columns()) {
      float squares = 0;
      float overlap = 0;
      walk(state.by_rows, job.layout.columns, job.rows(), [&](int row, float element) {
        const float weighted = element * state.spreads[row].precision;
        squares += weighted * element;
        overlap += weighted * state.spreads[row].mean;
      });
      state.gains[line] = fit::column_gain(squares, overlap, job.rows());
    }
    __syncthreads();
  }
}

KV_DEVICE void store_scales(const PlaneJob& job, float magnitude, const Fit& state) {
  const int line = thread_index();
  float peak = 0;
  if (line < job.rows()) walk_row(job, state, [&](float x) { peak = fmaxf(peak, fabsf(x)); });
  peak = block_max(peak);
  if (line < job.layout.columns) {
    const uint32_t scale = line < job.columns()
                               ? pack_bf16(fit::column_scale(state.gains[line], peak, magnitude), 0)
                               : 0;
    store_half(job.target + job.layout.scales_offset(), line, scale);
    if (scale != 0) state.gains[line] = magnitude / bf16_of(scale, 0);
  }
  __syncthreads();
}

KV_DEVICE void store_ranges(const PlaneJob& job, const Fit& state) {
  const int row = thread_index();
  const float middle = job.layout.middle_code();
  fit::Range range;
  if (row < job.rows()) {
    range = fit::initial_range(row_statistics(job, state), job.columns(), job.layout);
    for (int round = 0; round < fit::fit_rounds(job.layout.bits); ++round) {
      fit::FitSums sums;
      walk_row(job, state, [&](float x) {
        const float c = fit::centred_code(x, range, middle);
        const float y = x - range.centre;
        sums = {sums.c + c, sums.cc + c * c, sums.y + y, sums.cy + c * y};
      });
      range = fit::refit(range, sums, job.columns(), middle);
    }
  }
  if (row < job.layout.rows) {
    const uint32_t stored = pack_fp16(range.step, range.centre);
    store_half(job.target + job.layout.steps_offset(), row, stored);
    store_half(job.target + job.layout.centres_offset(), row, stored >> 16);
    state.ranges[row] = {fp16_of(stored, 0), fp16_of(stored, 1)};
  }
  __syncthreads();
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
  // Threads that only fill a warp stay within the scratch, since by_columns follows by_rows.
  walk(state.by_rows, fields.columns, fields.rows, [&](int row, float element) {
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
  balance(job, state);
  store_scales(job, magnitude, state);
  store_ranges(job, state);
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
                       is_keys ? repack.encoder.keys : repack.encoder.values};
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
