// One plane on its way through the quantizer, which a block has to itself. Each step of the fit is
// a thread for each token, or one for each channel.
#pragma once

#include "kernels/cuda/attention.h"
#include "kernels/cuda/repack.h"
#include "kernels/cuda/warp.cuh"
#include "kernels/tile_fit.h"

namespace kvkeep::cuda {

// A block has at least as many threads as a plane has rows, and as it has columns.
inline constexpr int kMostRepackThreads = kMaxHeadSize;

// One entry's key or value in an exact segment.
struct SourceRow {
  const std::byte* first;
  int pair_stride;  // In bytes, as is the next.
  int half_stride;

  // The bf16 bits of an even channel, and above them those of the next.
  KV_DEVICE uint32_t pair(int channel) const {
    const std::byte* at = first + channel / 2 * pair_stride;
    return load<uint16_t>(at) | uint32_t{load<uint16_t>(at + half_stride)} << 16;
  }
};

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

  KV_DEVICE int channels() const { return source.format.head_size; }

  // A slot in the padding stands for the last entry.
  KV_DEVICE SourceRow row(int slot) const {
    const int entry = first_entry + min(slot, entries - 1);
    const TileLayout tile = source.tile_layout(entry / kTileSlots);
    const std::byte* data = source.tile_data(entry / kTileSlots);
    if (is_keys) return {data + exact_offset(tile.slots, 0, entry % kTileSlots), tile.slots * 4, 2};
    return {data + tile.values_offset() + exact_offset(channels(), entry % kTileSlots, 0), 8, 4};
  }

  KV_DEVICE uint32_t bias(int slot) const {
    return slot < entries ? bias_of(source, first_entry + slot) : 0;
  }
};

KV_DEVICE void store_half(std::byte* numbers, int index, uint32_t bits) {
  reinterpret_cast<uint16_t*>(numbers)[index] = bits;
}

KV_DEVICE float block_max(float value) {
  __shared__ float warp_values[kMostRepackThreads / kLanes];
  value = warp_max(value);
  __syncthreads();
  if (lane_index() == 0) warp_values[warp_index()] = value;
  __syncthreads();
  return warp_max(warp_values[min(lane_index(), block_warps() - 1)]);
}

// What the steps of a fit tell each other, by row or by column.
struct alignas(16) FitLines {
  float gains[kMostRepackThreads];
  fit::Range ranges[kMostRepackThreads];
  fit::RowSpread spreads[kTileSlots];
};

// A plane's elements in its stored channels. Tokens are zero from the last entry to the next
// multiple of kSlotStep.
struct Elements {
  float* data;  // [token][token_floats(channels)]
  int tokens;
  int channels;

  KV_DEVICE float* token(int index) const { return data + index * token_floats(channels); }

  // kSlotStep channels of this thread's token.
  KV_DEVICE void read(int first, float (&run)[kSlotStep]) const {
    KV_UNROLL
    for (int i = 0; i < kSlotStep; i += 4) {
      const auto four = *reinterpret_cast<const Pack<float, 4>*>(token(thread_index()) + first + i);
      KV_UNROLL
      for (int j = 0; j < 4; ++j) run[i + j] = four.at[j];
    }
  }
  KV_DEVICE void write(int first, const float (&run)[kSlotStep]) const {
    KV_UNROLL
    for (int i = 0; i < kSlotStep; i += 4) {
      *reinterpret_cast<Pack<float, 4>*>(token(thread_index()) + first +
                                         i) = {{run[i], run[i + 1], run[i + 2], run[i + 3]}};
    }
  }

  // kSlotStep tokens of a channel.
  KV_DEVICE void read_channel(int channel, int first, float (&run)[kSlotStep]) const {
    KV_UNROLL
    for (int i = 0; i < kSlotStep; ++i) run[i] = token(first + i)[channel];
  }

  // Calls visit(channel, element) along this thread's token, if it has one.
  template <class Visit>
  KV_DEVICE void walk_token(const Visit& visit) const {
    if (thread_index() >= tokens) return;
    for (int first = 0; first < channels; first += kSlotStep) {
      float run[kSlotStep];
      read(first, run);
      KV_UNROLL
      for (int i = 0; i < kSlotStep; ++i) visit(first + i, run[i]);
    }
  }

  // Replaces each element of this thread's token by change(channel, element).
  template <class Change>
  KV_DEVICE void change_token(const Change& change) const {
    if (thread_index() >= tokens) return;
    for (int first = 0; first < channels; first += kSlotStep) {
      float run[kSlotStep];
      read(first, run);
      KV_UNROLL
      for (int i = 0; i < kSlotStep; ++i) run[i] = change(first + i, run[i]);
      write(first, run);
    }
  }

  // Calls visit(token, element) along this thread's channel, if it has one, padding included.
  template <class Visit>
  KV_DEVICE void walk_channel(const Visit& visit) const {
    if (thread_index() >= channels) return;
    for (int first = 0; first < tokens; first += kSlotStep) {
      float run[kSlotStep];
      read_channel(thread_index(), first, run);
      KV_UNROLL
      for (int i = 0; i < kSlotStep; ++i) visit(first + i, run[i]);
    }
  }
};

// Writes kSlotStep rows of this thread's column, from `row` on. The whole warp takes part.
template <int Bits>
KV_DEVICE void store_codes(const PlaneJob& job, int row, const uint32_t (&codes)[kSlotStep]) {
  constexpr int kFieldBits = round_up(Bits, 2);
  const PlaneLayout fields{kFieldBits, job.layout.rows, job.layout.columns};
  uint32_t packed[kFieldBits / 2] = {};
  KV_UNROLL
  for (int i = 0; i < kSlotStep; ++i) {
    packed[i / fields.rows_per_word()] |= codes[i] << fields.code_shift(i);
  }
  const int column = thread_index();
  auto* words = reinterpret_cast<uint32_t*>(job.target);
  if constexpr (Bits == 3) {
    const uint32_t shared = shared_bits({packed[0], packed[1]}, column);
    const uint32_t other = __float_as_uint(shuffle_xor(__uint_as_float(shared), 8));
    if (column >= fields.columns) return;
    words[job.layout.own_word_index(row, column)] = own_word({packed[0], packed[1]});
    if (column % 16 < 8) words[job.layout.shared_word_index(row, column)] = shared | other;
  } else if (column < fields.columns) {
    KV_UNROLL
    for (int i = 0; i < kFieldBits / 2; ++i) {
      words[fields.word_index(row, column) + i * fields.columns] = packed[i];
    }
  }
}

KV_DEVICE void store_codes(const PlaneJob& job, int row, const uint32_t (&codes)[kSlotStep]) {
  if (job.layout.bits == 2) {
    store_codes<2>(job, row, codes);
  } else if (job.layout.bits == 3) {
    store_codes<3>(job, row, codes);
  } else if (job.layout.bits == 4) {
    store_codes<4>(job, row, codes);
  } else {
    store_codes<8>(job, row, codes);
  }
}

// fit::centred_code() without its division and conversions, which run at a fraction of the speed.
struct Rounder {
  static constexpr float kUnitStep = 0x1p23F;  // From here on, floats are whole numbers.

  float shifted;  // The code, plus kUnitStep.

  // `steps` is the element's distance from the centre.
  KV_DEVICE Rounder(float steps, float middle_code)
      : shifted(fminf(fmaxf(steps + middle_code, 0), 2 * middle_code) + kUnitStep) {}

  KV_DEVICE uint32_t code() const { return __float_as_uint(shifted) & 0xFF; }
  KV_DEVICE float centred(float middle_code) const { return shifted - kUnitStep - middle_code; }
};

}  // namespace kvkeep::cuda
