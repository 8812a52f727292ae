#include "kernels/cpu/query_block.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/cpu/basis_product.h"
#include "kernels/cpu/lanes.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/plane_product.h"
#include "kernels/cpu/rotations.h"
#include "kernels/cpu/widen.h"

HWY_BEFORE_NAMESPACE();
namespace kvkeep::cpu::KV_TARGET {
namespace {

// Queries go through a tile this many at a time, so that their weights stay in the nearest cache.
constexpr int kQueriesAtOnce = 2 * kMaxStripHeight;

// A query's reference moves only when a logit passes it by this many bits. Most tiles then need
// neither a pass to find their maximum nor a rescaling of the output.
constexpr float kReferenceSlack = 10;
constexpr float kNoReference = std::numeric_limits<float>::lowest();

// With fewer queries, reading exact tiles takes longer than multiplying by them in fp32.
constexpr int kFewestToRound = 4;

HWY_INLINE void scale(const float* from, float factor, int count, float* to) {
  for (int i = 0; i < count; i += kLanes) store(load(from + i) * splat(factor), to + i);
}

HWY_INLINE float ratio(float bits) { return hn::GetLane(power_of_two(splat(bits))); }

// Where a query is, as a token of the batch and a query head.
std::pair<size_t, int> locate(HeadShape shape, const QueryBlock& block, int query) {
  const int index = block.first_query + query;
  return {block.head->first_token + index / shape.group(),
          block.head->kv_head * shape.group() + index % shape.group()};
}

const float* query_of(const AttentionBatch& batch, const QueryBlock& block, int query) {
  const auto [token, head] = locate(batch.shape, block, query);
  return batch.qkv + token * batch.shape.qkv_width() + head * batch.shape.head_size;
}

bool may_round(const QueryBlock& block) {
  if (block.rounding != Rounding::kWhereItPays) return block.rounding == Rounding::kAlways;
  return block.queries >= kFewestToRound && bears_rounding(block.head->segments);
}

bool same_queries(const SegmentView& a, const SegmentView& b) {
  return a.format.exact() == b.format.exact() && a.basis == b.basis &&
         a.position_offset == b.position_offset;
}

const std::byte* first_basis(std::span<const TileRun> runs) {
  for (const TileRun& run : runs) {
    if (run.segment->basis != nullptr) return run.segment->basis;
  }
  return nullptr;
}

// With kBf16, queries and weights are rounded to bf16, in the first half of their rows.
template <bool kBf16>
class BlockAttention {
 public:
  BlockAttention(const Attention& attention, const QueryBlock& block, const Partial& state,
                 Scratch& scratch)
      : attention_(attention),
        block_(block),
        state_(state),
        size_(attention.batch.shape.head_size),
        ahead_(ceil_div(block.queries, kMaxStripHeight)) {
    product_scratch_ =
        scratch.floats(product_scratch_floats(size_) + (2 * kQueriesAtOnce + 1) * kTileSlots +
                       (kQueriesAtOnce + 1) * size_ + block.queries * (2 * size_ + kLanes));
    logits_ = product_scratch_ + product_scratch_floats(size_);
    weights_ = logits_ + kQueriesAtOnce * kTileSlots;
    biases_ = weights_ + kQueriesAtOnce * kTileSlots;
    angles_ = biases_ + kTileSlots;
    turned_ = angles_ + size_;
    queries_ = turned_ + kQueriesAtOnce * size_;
    stored_outputs_ = queries_ + block.queries * size_;
    totals_ = stored_outputs_ + block.queries * size_;
    std::fill_n(state.outputs, block.queries * size_, 0.0F);
    std::fill_n(biases_, kTileSlots, 0.0F);
    std::fill_n(state.references, block.queries, kNoReference);
    std::fill_n(totals_, block.queries * kLanes, 0.0F);
  }

  void run(std::span<const TileRun> runs, std::span<const TileRun> next) {
    const std::byte* next_start = next.empty() ? nullptr : next.front().start();
    start_trickles(runs, next);
    for (const TileRun& run : runs) {
      const SegmentView& segment = *run.segment;
      if (!segment.format.exact()) store_outputs_as(segment);
      if (&run == runs.data() || !same_queries(segment, *(&run - 1)->segment)) load_queries(run);
      const std::byte* after = output_matrix() != nullptr ? output_matrix() : next_start;
      if (&run != &runs.back()) {
        const TileRun& later = *(&run + 1);
        after = same_queries(segment, *later.segment) ? later.data() : later.start();
      }
      const int tile_bytes = TileLayout{segment.format, kTileSlots}.bytes();
      for (int tile = run.first_tile; tile < run.end_tile; ++tile) {
        const std::byte* coming = tile + 1 < run.end_tile ? segment.tile_data(tile + 1) : after;
        ahead_.start(coming != nullptr ? coming : segment.tile_data(tile), tile_bytes);
        attend_tile(segment, tile);
      }
      if (segment.format.biased) std::fill_n(biases_, kTileSlots, 0.0F);
    }
    decode_outputs(next_start);
    for (int query = 0; query < block_.queries; ++query) {
      state_.totals[query] = sum_of_lanes(load(totals_ + query * kLanes));
    }
  }

 private:
  static HWY_INLINE void store_factors(F32 factors, float* row, int index) {
    if constexpr (kBf16) {
      store_bf16(factors, row + index / 2);
    } else {
      store(factors, row + index);
    }
  }

  HWY_INLINE void multiply(const PlaneProduct& product) const {
    if constexpr (kBf16) {
      multiply_exact_bf16(product);
    } else {
      product.layout.exact() ? multiply_exact(product) : multiply_tiled(product);
    }
  }

  // For this block's output matrix, and the next one's query matrix.
  void start_trickles(std::span<const TileRun> runs, std::span<const TileRun> next) {
    const std::byte* basis = first_basis(runs);
    if (basis == nullptr) return;
    int tiles = 0;
    for (const TileRun& run : runs) tiles += run.end_tile - run.first_tile;
    output_trickle_ = {basis + BasisLayout{size_}.output_offset(), size_, tiles};
    query_trickle_ = {first_basis(next), size_, tiles};
  }

  // That of stored_outputs_, or null.
  const std::byte* output_matrix() const {
    if (stored_as_ == nullptr || stored_as_->basis == nullptr) return nullptr;
    return stored_as_->basis + BasisLayout{size_}.output_offset();
  }

  // Tiled segments of one basis add to the same sums, whatever exact ones lie between them.
  void store_outputs_as(const SegmentView& segment) {
    if (stored_as_ != nullptr && stored_as_->basis == segment.basis) return;
    decode_outputs(segment.basis);
    stored_as_ = &segment;
    std::fill_n(stored_outputs_, block_.queries * size_, 0.0F);
  }

  // Adds the sums over stored channels to those over the model's. `next` is read next, or is null.
  void decode_outputs(const std::byte* next) {
    if (stored_as_ == nullptr) return;
    if (const std::byte* matrix = output_matrix()) {
      add_basis_product(stored_outputs_, block_.queries, size_, matrix,
                        next != nullptr ? next : matrix, state_.outputs);
      return;
    }
    for (int query = 0; query < block_.queries; ++query)
      hadamard(size_, stored_outputs_ + query * size_);
    for (int i = 0; i < block_.queries * size_; i += kLanes) {
      store(load(state_.outputs + i) + load(stored_outputs_ + i), state_.outputs + i);
    }
  }

  // Takes the queries to the segment's channels, and scales them so that logits come out in bits.
  void load_queries(const TileRun& run) {
    const SegmentView& segment = *run.segment;
    const AttentionBatch& batch = attention_.batch;
    const int offset = segment.position_offset;
    if (offset != 0) rope_angles(batch.frequencies, -offset, 1, size_, angles_);
    const float factor = std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(size_));
    const bool rotated = !segment.format.exact() && segment.basis == nullptr;
    for (int first = 0; first < block_.queries; first += kQueriesAtOnce) {
      const int count = std::min(kQueriesAtOnce, block_.queries - first);
      float* loaded = queries_ + first * size_;
      for (int query = 0; query < count; ++query) {
        float* own = (segment.basis == nullptr ? loaded : turned_) + query * size_;
        scale(query_of(batch, block_, first + query), factor, size_, own);
        if (offset != 0) apply_rope(angles_, size_, own);
        if (rotated) hadamard(size_, own);
        for (int i = 0; kBf16 && i < size_; i += kLanes) store_factors(load(own + i), own, i);
      }
      if (segment.basis == nullptr) continue;
      std::fill_n(loaded, count * size_, 0.0F);
      add_basis_product(turned_, count, size_, segment.basis, run.data(), loaded);
    }
  }

  void attend_tile(const SegmentView& segment, int tile) {
    const std::byte* data = segment.tile_data(tile);
    const TileLayout layout = segment.tile_layout(tile);
    const int values_offset = layout.values_offset();
    query_trickle_.step();
    if (segment.format.biased) {
      widen(reinterpret_cast<const hwy::float16_t*>(data + layout.biases_offset()), layout.slots,
            biases_);
      scale(biases_, std::numbers::log2e_v<float>, layout.slots, biases_);
    }
    const auto visible = [&](int query) {
      const int entries =
          visible_entries(attention_, *block_.head, segment, block_.first_query + query);
      return std::clamp(entries - tile * kTileSlots, 0, kTileSlots);
    };
    const bool whole = visible(0) == kTileSlots;
    const size_t size = size_;

    for (int first = 0; first < block_.queries; first += kQueriesAtOnce) {
      const int count = std::min(kQueriesAtOnce, block_.queries - first);
      const int slots = whole ? kTileSlots : round_up(visible(first + count - 1), kSlotStep);
      if (slots == 0) continue;
      multiply({.plane = data,
                .layout = layout.keys(),
                .centres = segment.format.key_centres,
                .centre_weights = data + layout.centre_weights_offset(),
                .rows = size_,
                .columns = slots,
                .ahead = &ahead_,
                .count = count,
                .vectors = queries_ + first * size,
                .vector_stride = size,
                .bases = biases_,
                .base_stride = 0,
                .outputs = logits_,
                .output_stride = kTileSlots,
                .scratch = product_scratch_});
      for (int i = 0; i < count && !whole; ++i)
        mask(visible(first + i), slots, logits_ + i * kTileSlots);
      for (int i = 0; i < count; ++i)
        weigh(first + i, slots, logits_ + i * kTileSlots, weights_ + i * kTileSlots);
      output_trickle_.step();
      float* outputs = (segment.format.exact() ? state_.outputs : stored_outputs_) + first * size;
      multiply({.plane = data + values_offset,
                .layout = layout.values(),
                .rows = slots,
                .columns = size_,
                .ahead = &ahead_,
                .count = count,
                .vectors = weights_,
                .vector_stride = kTileSlots,
                .bases = outputs,
                .base_stride = size,
                .outputs = outputs,
                .output_stride = size,
                .scratch = product_scratch_});
    }
  }

  static HWY_INLINE void mask(int visible, int slots, float* logits) {
    for (int slot = visible / kLanes * kLanes; slot < slots; slot += kLanes) {
      const auto seen = hn::Iota(kF32, 0) < splat(visible - slot);
      store(hn::IfThenElse(seen, load(logits + slot), hn::Neg(hn::Inf(kF32))), logits + slot);
    }
  }

  HWY_INLINE void weigh(int query, int slots, const float* logits, float* weights) {
    if (state_.references[query] == kNoReference) raise_reference(query, slots, logits);
    F32 total = splat(0);
    if (!write_weights(query, slots, logits, weights, total)) {
      raise_reference(query, slots, logits);
      write_weights(query, slots, logits, weights, total);
    }
    store(load(totals_ + query * kLanes) + total, totals_ + query * kLanes);
  }

  // Returns false if a logit is too far over the reference.
  HWY_INLINE bool write_weights(int query, int slots, const float* logits, float* weights,
                                F32& total) {
    ReadAhead ahead = ahead_;
    const F32 reference = splat(state_.references[query]);
    total = splat(0);
    F32 highest = splat(0);
    for (int slot = 0; slot < slots; slot += kLanes) {
      ahead.tick<kLanes / 8>();
      const F32 bits = load(logits + slot) - reference;
      const F32 weight = power_of_two(bits);
      store_factors(weight, weights, slot);
      total += weight;
      highest = hn::Max(highest, bits);
    }
    ahead_ = ahead;
    return hn::AllFalse(kF32, highest > splat(kReferenceSlack));
  }

  void raise_reference(int query, int slots, const float* logits) {
    F32 highest = splat(state_.references[query]);
    for (int slot = 0; slot < slots; slot += kLanes)
      highest = hn::Max(highest, load(logits + slot));
    const float raised = max_of_lanes(highest);
    const float factor = ratio(state_.references[query] - raised);
    state_.references[query] = raised;
    scale(state_.outputs + query * size_, factor, size_, state_.outputs + query * size_);
    float* stored = stored_outputs_ + query * size_;
    if (stored_as_ != nullptr) scale(stored, factor, size_, stored);
    scale(totals_ + query * kLanes, factor, kLanes, totals_ + query * kLanes);
  }

  const Attention& attention_;
  const QueryBlock& block_;
  Partial state_;
  int size_;
  const SegmentView* stored_as_ = nullptr;  // Whose channels stored_outputs_ has, if any's.
  ReadAhead ahead_;
  MatrixTrickle output_trickle_;
  MatrixTrickle query_trickle_;

  float* product_scratch_;
  float* logits_;          // [kQueriesAtOnce][kTileSlots]
  float* weights_;         // [kQueriesAtOnce][kTileSlots]
  float* biases_;          // [kTileSlots]
  float* angles_;          // [size_]
  float* turned_;          // [kQueriesAtOnce][size_]: queries on their way into a basis
  float* queries_;         // [block_.queries][size_]
  float* stored_outputs_;  // [block_.queries][size_]
  float* totals_;          // [block_.queries][kLanes]
};

}  // namespace

bool bears_rounding(std::span<const SegmentView> segments) {
  return std::ranges::all_of(segments, [](const SegmentView& segment) {
    return segment.entries == 0 || (segment.format.exact() && segment.position_offset == 0);
  });
}

void attend_runs(const Attention& attention, const QueryBlock& block, std::span<const TileRun> runs,
                 std::span<const TileRun> next, const Partial& result) {
  thread_local Scratch scratch;
  for (int query = 0; query < block.queries; ++query) {
    prefetch(query_of(attention.batch, block, query),
             attention.batch.shape.head_size * sizeof(float));
  }
  if (kNativeBf16 && may_round(block)) {
    BlockAttention<kNativeBf16>(attention, block, result, scratch).run(runs, next);
  } else {
    BlockAttention<false>(attention, block, result, scratch).run(runs, next);
  }
}

void merge(const Partial& other, int queries, int head_size, const Partial& result) {
  for (int query = 0; query < queries; ++query) {
    const float reference = std::max(result.references[query], other.references[query]);
    const float own = ratio(result.references[query] - reference);
    const float added = ratio(other.references[query] - reference);
    result.references[query] = reference;
    result.totals[query] = result.totals[query] * own + other.totals[query] * added;
    for (int i = query * head_size; i < (query + 1) * head_size; i += kLanes) {
      store(
          hn::MulAdd(load(other.outputs + i), splat(added), load(result.outputs + i) * splat(own)),
          result.outputs + i);
    }
  }
}

void write_outputs(const Attention& attention, const QueryBlock& block, const Partial& whole) {
  const HeadShape shape = attention.batch.shape;
  for (int query = 0; query < block.queries; ++query) {
    const auto [token, head] = locate(shape, block, query);
    const size_t index = token * shape.query_heads + head;
    scale(whole.outputs + query * shape.head_size, 1 / whole.totals[query], shape.head_size,
          attention.output + index * shape.head_size);
    if (attention.log_sum_exp != nullptr) {
      attention.log_sum_exp[index] =
          whole.references[query] * std::numbers::ln2_v<float> + std::log(whole.totals[query]);
    }
  }
}

}  // namespace kvkeep::cpu::KV_TARGET
HWY_AFTER_NAMESPACE();
