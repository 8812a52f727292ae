// The arguments of a Device's operations. Raw pointers are to the device's memory. Spans are host
// memory, read before the call returns. Activations are fp32, one row for each token.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kernels/tile_layout.h"

namespace kvkeep {

// Shared ownership of device memory. It must not outlive its device.
using Buffer = std::shared_ptr<std::byte>;

enum class DataType { kBf16, kF16, kF32 };

constexpr size_t element_bytes(DataType type) { return type == DataType::kF32 ? 4 : 2; }

// [outputs][inputs], row-major, as model files have it. `inputs` is a multiple of 16.
struct Matrix {
  const std::byte* data = nullptr;  // Aligned to its element alone.
  DataType type = DataType::kBf16;
  int outputs = 0;
  int inputs = 0;

  size_t bytes() const { return element_bytes(type) * outputs * inputs; }
};

// Matrices of one type and input width that act as one, stacked along their outputs.
struct Weights {
  std::vector<Matrix> parts;
  Buffer copy;  // Holds the parts, on a device that can't read them where they were.
};

// x * weight / sqrt(mean(x^2) + epsilon), or nothing if `weight` is null.
struct RmsNorm {
  const float* weight = nullptr;
  float epsilon = 0;
};

// y = weights * norm(input) + bias for each token, and then `finish`. A device may round
// norm(input) to the weights' type. Sums are fp32.
struct Projection {
  enum class Finish {
    kStore,   // output = y
    kAdd,     // output += y
    kSwiGlu,  // output = silu(first half of y) * second half of y; the halves are the two parts
  };

  const float* input = nullptr;  // [tokens][inputs]
  int tokens = 0;
  RmsNorm norm;
  const Weights* weights = nullptr;
  const float* bias = nullptr;  // [outputs], or null. Only with kStore.
  Finish finish = Finish::kStore;
  float* output = nullptr;  // [tokens][outputs], or [tokens][outputs / 2] for kSwiGlu
};

struct HeadShape {
  int query_heads = 0;
  int kv_heads = 0;
  int head_size = 0;  // A multiple of 16.

  // Query head h reads KV head h / group().
  KV_HOST_DEVICE constexpr int group() const { return query_heads / kv_heads; }
  // Floats in a token's row of queries, then keys, then values.
  KV_HOST_DEVICE constexpr int qkv_width() const {
    return (query_heads + 2 * kv_heads) * head_size;
  }
};

// One KV head of one sequence in a ragged batch. Its tokens are consecutive rows of the batch.
struct HeadBatch {
  int kv_head = 0;
  int first_token = 0;
  int tokens = 0;
  int first_position = 0;
  // The tokens' own entries are the last `tokens` of the last segment, which is exact, unbiased and
  // has no position offset. Other segments may be empty.
  std::span<const SegmentView> segments;
};

// One layer's attention inputs. `heads` has each KV head of each token exactly once.
struct AttentionBatch {
  HeadShape shape;
  int tokens = 0;
  float* qkv = nullptr;  // [tokens][shape.qkv_width()]
  // RoPE turns channels i and i + head_size / 2 by float(position) * frequencies[i] radians.
  const float* frequencies = nullptr;  // [head_size / 2]
  std::span<const HeadBatch> heads;
};

// Norms each query and key head, applies RoPE to them in place, and writes the tokens' keys and
// values to their entries.
struct Append {
  AttentionBatch batch;
  RmsNorm query_norm;
  RmsNorm key_norm;
  float rope_gain = 1;  // Multiplies the sines and cosines, for YaRN.
};

// softmax(query * key / sqrt(head_size) + bias) * value, over all of a head's segments.
struct Attention {
  AttentionBatch batch;
  // If set, a token sees no own entry after its own. If not, there are no own entries: every token
  // sees everything, the last segment is like any other, and a head has at least one entry.
  bool causal = true;
  float* output = nullptr;       // [tokens][query_heads][head_size]
  float* log_sum_exp = nullptr;  // [tokens][query_heads], natural logarithms; or null
};

// Takes entries to the stored channels of a basis. Each matrix is [head_size][head_size],
// row-major. The first two change a vector's length by a factor between 2^-10 and 2^10.
struct BasisEncoder {
  const float* keys = nullptr;    // stored key = key * this: the query matrix's inverse, transposed
  const float* values = nullptr;  // stored value = value * this: the output matrix's inverse
  // Or null. An upper triangular F, with F F^T the second moment of the queries in the stored
  // channels. A key u is rounded to r a channel at a time, each so as to cancel its own column of
  // (u - r) F. One more row has the variance that this passes on to each channel, in rounding
  // errors.
  const float* key_feedback = nullptr;
};

// The tiled format that Repack makes of an exact one.
constexpr SegmentFormat quantized(SegmentFormat exact, int key_bits, int value_bits) {
  return {exact.head_size, static_cast<int8_t>(key_bits), static_cast<int8_t>(value_bits),
          exact.biased, KeyCentres::kShared};
}

// Fills `target` with target.entries entries of the exact segment `source`, from `first_entry` on.
// A target of the source's format gets a copy, and one of a quantized() format the tiles that
// tile_fit.h describes. Every byte of the target's used tiles is written. The two don't overlap.
struct Repack {
  SegmentView source;
  int first_entry = 0;
  SegmentView target;
  BasisEncoder encoder;  // If and only if the target has a basis.
};

// The attention weights of many queries on one segment of each KV head, which no device ever holds
// whole. A head has a row for each token and each query head of its group, and
//
//     weight[row][entry] = exp(query * key / sqrt(head_size) + bias - shift[row])
//
// A device may round query * log2(e) / sqrt(head_size) to bf16. Weights below 2^-40 may be zero.
struct AttentionWeights {
  HeadShape shape;
  int tokens = 0;                 // At least one.
  const float* qkv = nullptr;     // [tokens][shape.qkv_width()]. Only the queries are read.
  const float* shifts = nullptr;  // [tokens][query_heads], such as attention's log-sum-exps
  // [kv_heads]: exact, biased or not, and with no position offset. An empty one has no results.
  std::span<const SegmentView> segments;
};

// A number for each entry, from p = min(weight, 1) over its head's rows. Sums are fp32 or better.
struct Scoring {
  enum class Kind {
    kSum,      // the sum of p
    kSquares,  // the sum of p^2
    kLargest,  // the largest p
    // The sum of p^2 / ((1 - p)^2 + kRemovalGuard) * |value - output|^2: how far the outputs would
    // move without the entry. A device may expand the square and round `output` to bf16 in it, but
    // a score is never negative.
    kRemoval,
  };
  static constexpr float kRemovalGuard = 0.001F;

  AttentionWeights weights;
  Kind kind = Kind::kSum;
  // If set, the tokens are the last of each segment, and p is 0 for entries after a token's own.
  bool causal = false;
  const float* outputs = nullptr;  // [tokens][query_heads][head_size]. Only for kRemoval.
  std::span<float> scores;         // Written: each head's [entries], end to end.
};

// The normal equations of fitting a head's targets Y by its weights X. A device may round X and Y
// to bf16, but then uses the same X throughout. Sums over at most 512 rows may be fp32; those are
// added up in double.
struct NormalEquations {
  AttentionWeights weights;
  const float* targets = nullptr;  // [tokens][query_heads][width]
  int width = 0;                   // A positive multiple of 16.
  // Written: each head's [entries][entries + width], end to end. A row is X^T X's and then X^T Y's.
  // Of X^T X only the diagonal and what is right of it count; the rest may be anything.
  std::span<double> products;
};

}  // namespace kvkeep
