// Attention on the GPU. A segment is cut into pieces, and queries leave a partial result for each:
// up to eight of them with a warp of the attend kernel, which takes every format, or 128 with a
// block of the prefill kernel, which takes plain exact segments. A last kernel merges the partials.
//
// The transform kernel first takes a head's queries into each of its bases. Partials stay in the
// channels of their segments until they are merged.
#pragma once

#include "kernels/cuda/launch.h"
#include "kernels/operations.h"

namespace kvkeep::cuda {

inline constexpr int kMaxHeadSize = 256;
inline constexpr int kWarpQueries = 8;
inline constexpr int kPrefillQueries = 128;
inline constexpr int kResidentPrefillBlocks = 2;  // On a multiprocessor.

// Kernels are compiled for three head sizes, and pad the others.
KV_HOST_DEVICE constexpr int padded_head_size(int head_size) {
  return head_size <= 64 ? 64 : head_size <= 128 ? 128 : kMaxHeadSize;
}

// The queries of one HeadBatch: query q is head q % group of the group, in token q / group. Its
// partials are numbers first_partial + q * partials and on, those over exact segments last.
struct HeadQueries {
  int first_token;
  int kv_head;
  int queries;
  int first_partial;
  int partials;
};

// One segment for those queries. An item is a piece and as many queries as the kernel takes.
struct SegmentJob {
  SegmentView segment;
  HeadQueries head;
  int own_entries;         // The causal tail: the head's tokens, or zero.
  int piece_entries;       // 64, or a multiple of it; of 128 in a tiled segment.
  int first_piece;         // Among a query's partials.
  int first_stored_query;  // With a basis: the row of AttendArgument::stored_queries.
};

// A query's partials over the tiled segments of one basis. They start where the last part's end.
struct MergePart {
  const std::byte*
      matrix;  // The output matrix, or in the last part null for the Hadamard rotation.
  int64_t end;
};

// An item is a query.
struct MergeJob {
  HeadQueries head;
  int first_part;  // Among MergeArgument::parts.
  int parts;       // At least one, which may be empty.
};

// A partial is a weighted sum of values, not yet normalised, and its two statistics.
struct alignas(8) PartialWeight {
  float top;  // The largest logit or near it, in base 2.
  float sum;  // Of 2^(logit - top).
};

struct Partials {
  float* values;  // [partials][head_size]
  PartialWeight* weights;
};

#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"
struct AttendArgument {
  StagedJobs<SegmentJob> jobs;
  const float* qkv;
  const float* frequencies;
  float* stored_queries;  // [rows][head_size]
  Partials partials;
  float* output;
  HeadShape shape;
  int fits_in_l2;  // If so a warp asks for all its bytes at once, since only latency counts.
};

struct MergeArgument {
  StagedJobs<MergeJob> jobs;
  const MergePart* parts;
  Partials partials;
  float* output;
  float* log_sum_exp;
  HeadShape shape;
  int unused = 0;
};
#pragma GCC diagnostic pop

// Bases, 3-bit planes and key centres that no scale multiplies take more code and shared memory, so
// the attend kernel has a plain form without them.
inline bool is_plain(const SegmentView& segment) {
  const SegmentFormat& format = segment.format;
  return segment.basis == nullptr && format.key_bits != 3 && format.value_bits != 3 &&
         format.key_centres == KeyCentres::kScaled;
}

// How many attending warps a multiprocessor holds at once.
int resident_attend_warps(int head_size);

// The grid is rounded up to a multiple of `block_step`, so that it seldom changes between steps.
Launch attend_launch(const AttendArgument& argument, bool plain, int items, int block_step);
// For head sizes 64 and 128. A query with one partial gets its output here, and needs no merge.
Launch prefill_launch(const AttendArgument& argument, int items);
// An item of these two is a query. `bases` says whether any part has a matrix.
Launch transform_launch(const AttendArgument& argument, int queries);
Launch merge_launch(const MergeArgument& argument, int queries, int most_partials, bool bases);

}  // namespace kvkeep::cuda
