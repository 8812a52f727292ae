// Attention of a block of queries that read one KV head, a tile at a time.
#pragma once

#include <cstddef>
#include <span>

#include "kernels/operations.h"

namespace kvkeep::cpu::KV_TARGET {

// Queries rounded to bf16 shift all logits alike where keys have a large common part. That cancels
// only if every segment sees the same rounded query, in however many passes.
enum class Rounding { kWhereItPays, kAlways, kNever };
bool bears_rounding(std::span<const SegmentView> segments);

// A head's queries are numbered by token, and then by member of the group.
struct QueryBlock {
  const HeadBatch* head = nullptr;
  int first_query = 0;
  int queries = 0;
  Rounding rounding = Rounding::kWhereItPays;
};

// How many of a segment's entries a query may see.
inline int visible_entries(const Attention& attention, const HeadBatch& head,
                           const SegmentView& segment, int query) {
  if (!attention.causal || &segment != &head.segments.back()) return segment.entries;
  return segment.entries - head.tokens + query / attention.batch.shape.group() + 1;
}

// Some consecutive tiles of one of the head's segments.
struct TileRun {
  const SegmentView* segment = nullptr;
  int first_tile = 0;
  int end_tile = 0;

  const std::byte* data() const { return segment->tile_data(first_tile); }
  // What a block that begins with this run reads first.
  const std::byte* start() const { return segment->basis != nullptr ? segment->basis : data(); }
};

// Attention over some of the entries, in a form that merges. An entry's weight is
// 2^(its logit in bits - reference), and nothing has been divided by the total yet.
struct Partial {
  // A multiple of 16.
  static constexpr size_t floats(int queries, int head_size) {
    return static_cast<size_t>(queries) * head_size + round_up(2 * queries, 16);
  }

  Partial(float* memory, int queries, int head_size)
      : outputs(memory), references(outputs + queries * head_size), totals(references + queries) {}

  float* outputs;     // [queries][head_size]
  float* references;  // [queries]
  float* totals;      // [queries]
};

// `next` is what this thread will attend to afterwards, if anything.
void attend_runs(const Attention& attention, const QueryBlock& block, std::span<const TileRun> runs,
                 std::span<const TileRun> next, const Partial& result);

// Adds `other` to `result`.
void merge(const Partial& other, int queries, int head_size, const Partial& result);

// Writes the block's outputs, given its attention over all entries.
void write_outputs(const Attention& attention, const QueryBlock& block, const Partial& whole);

}  // namespace kvkeep::cpu::KV_TARGET
