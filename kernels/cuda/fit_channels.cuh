// Takes a plane's entries to its stored channels, on the tensor cores. A warp has 32 tokens and 64
// stored channels at a time. The entries are bf16 already, and the encoder becomes a sum of two.
#pragma once

#include "kernels/cuda/plane_job.cuh"

namespace kvkeep::cuda {

// The largest element's bf16 bits, without the sign.
KV_DEVICE uint32_t largest_bits(const PlaneJob& job) {
  uint32_t largest = 0;
  for (int first = warp_index() * 8; first < job.entries; first += block_warps() * 8) {
    const SourceRow row = job.row(first + lane_index() / 4);
    KV_UNROLL_BY(16)
    for (int channel = lane_index() % 4 * 2; channel < job.channels(); channel += 8) {
      const uint32_t pair = row.pair(channel);
      largest = max(largest, max(pair & 0x7fffU, pair >> 16 & 0x7fffU));
    }
  }
  return static_cast<uint32_t>(block_max(static_cast<float>(largest)));
}

// The Hadamard matrix comes without its gain, so that bf16 holds it.
template <bool Hadamard>
KV_DEVICE float encoder_element(const PlaneJob& job, int from, int to) {
  if (!Hadamard) {
    const float* row = job.encoder + from * job.channels();
    return to < job.channels() ? load<float>(row + to) : 0;
  }
  if ((from ^ to) >= hadamard_order(job.channels())) return 0;
  return __popc(from & to & (hadamard_order(job.channels()) - 1)) % 2 == 0 ? 1 : -1;
}

template <bool Hadamard>
class ChannelBlock {
 public:
  static constexpr int kTokens = 32;
  static constexpr int kChannels = 64;

  KV_DEVICE ChannelBlock(int first_token, int first_channel)
      : first_token_(first_token), first_channel_(first_channel) {}

  KV_DEVICE void multiply(const PlaneJob& job, float shrink) {
    SourceRow rows[kTokens / 8];
    KV_UNROLL
    for (int i = 0; i < kTokens / 8; ++i) rows[i] = job.row(lane_token(i));
    KV_UNROLL_BY(1)
    for (int from = lane_index() % 4 * 2; from < job.channels(); from += 16) {
      uint32_t entries[kTokens / 16][4];
      KV_UNROLL
      for (int i = 0; i < kTokens / 4; ++i) {
        const uint32_t pair = rows[i / 4 * 2 + i % 2].pair(from + i % 4 / 2 * 8);
        entries[i / 4][i % 4] = pack_bf16(bf16_of(pair, 0) * shrink, bf16_of(pair, 1) * shrink);
      }
      KV_UNROLL
      for (int run = 0; run < kChannels / 8; ++run) add_run(job, entries, from, run);
    }
  }

  KV_DEVICE void store(const Elements& elements) const {
    const float gain = Hadamard ? rsqrtf(static_cast<float>(hadamard_order(elements.channels))) : 1;
    KV_UNROLL
    for (int i = 0; i < kTokens / 8; ++i) {
      const float token_gain = lane_token(i) < elements.tokens ? gain : 0;
      KV_UNROLL
      for (int run = 0; run < kChannels / 8; ++run) {
        const int channel = first_channel_ + run * 8 + lane_index() % 4 * 2;
        if (channel >= elements.channels) break;
        const float* pair = &sums_[run][i / 2][i % 2 * 2];
        *reinterpret_cast<Pack<float, 2>*>(elements.token(lane_token(i)) + channel) = {
            {pair[0] * token_gain, pair[1] * token_gain}};
      }
    }
  }

 private:
  KV_DEVICE int lane_token(int index) const { return first_token_ + index * 8 + lane_index() / 4; }

  // Adds 16 of the model's channels to a run of 8 stored ones.
  KV_DEVICE void add_run(const PlaneJob& job, const uint32_t (&entries)[kTokens / 16][4], int from,
                         int run) {
    const int to = first_channel_ + lane_index() / 4 + run * 8;
    uint32_t rounded[2];
    uint32_t remainders[2];
    KV_UNROLL
    for (int i = 0; i < 2; ++i) {
      const float low = encoder_element<Hadamard>(job, from + i * 8, to);
      const float high = encoder_element<Hadamard>(job, from + i * 8 + 1, to);
      rounded[i] = pack_bf16(low, high);
      remainders[i] = pack_bf16(low - bf16_of(rounded[i], 0), high - bf16_of(rounded[i], 1));
    }
    KV_UNROLL
    for (int slab = 0; slab < kTokens / 16; ++slab) {
      mma_bf16(entries[slab], rounded[0], rounded[1], sums_[run][slab]);
      if (!Hadamard) mma_bf16(entries[slab], remainders[0], remainders[1], sums_[run][slab]);
    }
  }

  int first_token_;
  int first_channel_;
  float sums_[kChannels / 8][kTokens / 16][4] = {};
};

// Also divides by `magnitude`.
template <bool Hadamard>
KV_DEVICE void to_stored_channels(const PlaneJob& job, float magnitude, const Elements& elements) {
  using Block = ChannelBlock<Hadamard>;
  const int down = ceil_div(job.entries, Block::kTokens);
  const int blocks = down * ceil_div(job.channels(), Block::kChannels);
  for (int index = warp_index(); index < blocks; index += block_warps()) {
    Block block(index % down * Block::kTokens, index / down * Block::kChannels);
    block.multiply(job, 1 / magnitude);
    block.store(elements);
  }
  __syncthreads();
}

}  // namespace kvkeep::cuda
