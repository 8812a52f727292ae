// Which queries and entries an item of a SegmentJob stands for.
#pragma once

#include "kernels/cuda/attention.h"
#include "kernels/cuda/warp.cuh"

namespace kvkeep::cuda {

inline constexpr float kLog2E = 1.4426950408889634F;

// Here and below, a query past the head's last stands for the last.
KV_DEVICE int visible_entries(const SegmentJob& job, int query, int group) {
  const int token = min(query, job.head.queries - 1) / group;
  return job.segment.entries - max(job.own_entries - 1 - token, 0);
}

// Where a query's channels start, in rows of `width` floats for each token.
KV_DEVICE size_t query_offset(const HeadQueries& head, int query, HeadShape shape, int width) {
  const int group = shape.group();
  query = min(query, head.queries - 1);
  return static_cast<size_t>(head.first_token + query / group) * width +
         (head.kv_head * group + query % group) * shape.head_size;
}

// A query's place among all tokens' query heads.
KV_DEVICE size_t output_row(const HeadQueries& head, int query, HeadShape shape) {
  shape.head_size = 1;
  return query_offset(head, query, shape, shape.query_heads);
}

// Turns one channel of queries back by some positions.
class BackTurn {
 public:
  KV_DEVICE BackTurn(const AttendArgument& argument, int positions, int channel) {
    const int half = argument.shape.head_size / 2;
    const bool low = channel < half;
    partner_ = low ? channel + half : channel - half;
    turn_ = rope_turn(low ? positions : -positions,
                      load<float>(argument.frequencies + min(channel, partner_)));
  }

  // `element` is that channel of `query`.
  KV_DEVICE float operator()(const float* query, float element) const {
    return element * turn_.cosine + load<float>(query + partner_) * turn_.sine;
  }

 private:
  int partner_;
  Turn turn_;
};

struct PieceBounds {
  int first_query;
  int partial;  // Among each query's.
  int begin;    // Entries.
  int end;
};

KV_DEVICE PieceBounds piece_bounds(const SegmentJob& job, int item, int item_queries, int group) {
  const int query_blocks = ceil_div(job.head.queries, item_queries);
  // The last queries of a prefill see the most, so they start first.
  const int first_query = (query_blocks - 1 - item % query_blocks) * item_queries;
  const int piece = item / query_blocks;
  const int entries = job.piece_entries;
  return {first_query, job.first_piece + piece, piece * entries,
          min((piece + 1) * entries, visible_entries(job, first_query + item_queries - 1, group))};
}

}  // namespace kvkeep::cuda
