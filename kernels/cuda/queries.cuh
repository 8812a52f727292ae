// A warp's queries in shared memory, made ready for the keys of one segment.
#pragma once

#include "kernels/cuda/piece.cuh"
#include "kernels/cuda/plane_product.cuh"

namespace kvkeep::cuda {

// `Blocks` is the head size in blocks of 64 channels, rounded up. Unless `General`, every segment
// is_plain().
template <int Blocks, bool General>
class alignas(16) Queries {
 public:
  // Turns the queries back by the segment's offset, rotates them if it is tiled, and scales each to
  // a largest magnitude under 1. Those in a basis come turned and transformed.
  KV_DEVICE void prepare(const AttendArgument& argument, const SegmentJob& job, int first_query) {
    const HeadShape shape = argument.shape;
    const bool exact = job.segment.format.exact();
    const bool stored = General && job.segment.basis != nullptr;
    const bool for_bf16_centres = General && job.segment.format.key_centres != KeyCentres::kScaled;
    for (int first = 0; first < kWarpQueries && first_query + first < job.head.queries;
         first += kAtOnce) {
      const float* rows[kAtOnce];
      float channels[kAtOnce][kLaneChannels];
      KV_UNROLL
      for (int q = 0; q < kAtOnce; ++q) {
        rows[q] = argument.qkv +
                  query_offset(job.head, first_query + first + q, shape, shape.qkv_width());
        if (stored) {
          const size_t row =
              job.first_stored_query + min(first_query + first + q, job.head.queries - 1);
          rows[q] = argument.stored_queries + row * shape.head_size;
        }
        KV_UNROLL
        for (int i = 0; i < kLaneChannels; ++i) {
          const int channel = lane_index() + i * kLanes;
          channels[q][i] = channel < shape.head_size ? load<float>(rows[q] + channel) : 0;
        }
      }
      if (!stored && job.segment.position_offset != 0) {
        turn_back(argument, job.segment.position_offset, rows, channels);
      }
      if (!stored && !exact) hadamard(channels, shape.head_size);
      const float gain = kLog2E * rsqrtf(static_cast<float>(shape.head_size));
      if (exact) {
        store<true>(first, channels, gain, false);
      } else {
        store<false>(first, channels, gain, for_bf16_centres);
      }
    }
    __syncwarp();
  }

  KV_DEVICE VectorBlock operator()(int block) const {
    const auto* quads = reinterpret_cast<const Quad*>(runs_[block][lane_index()]);
    VectorBlock vector;
    KV_UNROLL
    for (int pair = 0; pair < 8; pair += 2) {
      const Quad quad = quads[pair / 2];
      vector.pairs[pair] = {quad.at[0], quad.at[1]};
      vector.pairs[pair + 1] = {quad.at[2], quad.at[3]};
    }
    return vector;
  }

  // Each of this lane's two queries times the bf16 centres of a plane of keys.
  template <class Plane>
  KV_DEVICE Pack<float, 2> times_centres(const Plane& keys) const {
    float sums[4] = {};
    KV_UNROLL
    for (int block = 0; block < Blocks; ++block) {
      const RowPairs centres = load_row_pairs(keys.data + keys.layout.centres_offset() +
                                              keys.lane_row(block) * size_t{2});
      const VectorBlock vector = (*this)(block);
      const auto* rests = reinterpret_cast<const Quad*>(runs_[block][lane_index()] + kVectorHalves);
      KV_UNROLL
      for (int pair = 0; pair < 8; pair += 2) {
        const Quad rest = rests[pair / 4];
        mma_bf16({vector.pairs[pair].remainder, rest.at[pair % 4], vector.pairs[pair + 1].remainder,
                  rest.at[pair % 4 + 1]},
                 centres.at[pair], centres.at[pair + 1], sums);
      }
    }
    return for_results(sums[0] + sums[2]);
  }

  // From a product with the keys to a logit in base 2, for this lane's two results. They are powers
  // of two, so the largest product's weight is exactly 1 however large it is.
  KV_DEVICE Pack<float, 2> lane_logit_gains() const {
    return reinterpret_cast<const Pack<float, 2>*>(logit_gains_)[lane_index() % 4];
  }

 private:
  static constexpr int kAtOnce = 4;  // Independent chains of shuffles hide each other's latency.
  static constexpr int kLaneChannels = Blocks * kBlockSide / kLanes;
  static constexpr int kVectorHalves = sizeof(VectorBlock) / 2;

  static KV_DEVICE void turn_back(const AttendArgument& argument, int positions,
                                  const float* const (&rows)[kAtOnce],
                                  float (&channels)[kAtOnce][kLaneChannels]) {
    KV_UNROLL
    for (int i = 0; i < kLaneChannels; ++i) {
      const int channel = lane_index() + i * kLanes;
      if (channel >= argument.shape.head_size) continue;
      const BackTurn turn(argument, positions, channel);
      KV_UNROLL
      for (int q = 0; q < kAtOnce; ++q) channels[q][i] = turn(rows[q], channels[q][i]);
    }
  }

  template <bool Exact>
  KV_DEVICE void store(int first, const float (&channels)[kAtOnce][kLaneChannels], float gain,
                       bool for_bf16_centres) {
    KV_UNROLL
    for (int q = 0; q < kAtOnce; ++q) {
      float largest = 1e-30F;
      KV_UNROLL
      for (const float channel : channels[q]) largest = fmaxf(largest, fabsf(channel));
      const uint32_t exponent = warp_greatest(__float_as_uint(largest * gain) >> 23) + 1;
      const float shrink = __uint_as_float((254 - exponent) << 23) * gain;
      if (lane_index() == 0) {
        logit_gains_[first + q] =
            __uint_as_float(exponent << 23) * (Exact ? 1 : 1 / kTiledResultGain);
      }
      KV_UNROLL
      for (int i = 0; i < kLaneChannels; ++i) {
        const float value = channels[q][i] * shrink;
        const uint32_t rounded = Exact ? pack_bf16(value, 0) : pack_fp16(value, 0);
        uint16_t* run = runs_[i / 2][(first + q) * 4 + i % 2 * 2 + lane_index() / 16];
        uint16_t* at = run + lane_index() % 16 / 2 * 4 + lane_index() % 2;
        at[0] = rounded;
        at[2] = Exact ? pack_bf16(value - bf16_of(rounded, 0), 0)
                      : pack_fp16(value - fp16_of(rounded, 0), 0);
        if (General && for_bf16_centres) {
          at[2] = pack_bf16(value, 0);
          run[kVectorHalves + lane_index() % 16] = pack_bf16(value - bf16_of(at[2], 0), 0);
        }
      }
    }
  }

  // [block][lane]: a VectorBlock, and padding that spreads a warp's reads over all banks. Against
  // bf16 centres its remainders are of no use, so the query is there as bf16, and what that
  // rounding took comes after the block.
  uint16_t runs_[Blocks][kLanes][kVectorHalves + (General ? 16 : 0) + 8];
  float logit_gains_[kWarpQueries];
};

}  // namespace kvkeep::cuda
